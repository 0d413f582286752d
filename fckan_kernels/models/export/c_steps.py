"""C for each kind of step in a plan. Step `k` fills the array `v<k>`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...backends.reference.plan import assemble
from ...backends.steps import Step
from ...functions import Function
from ...functions.base import MIN_SCALE
from ...functions.combiners import COMBINERS
from ...nn import Network
from ...plan import lower
from .c_bases import accumulate, expand
from .c_source import Source, literal

# An affine step with a larger shift than this is written as `(x - centre) * scale`. In `x * scale + shift`
# the two terms would cancel and lose digits.
SMALL_SHIFT = 4.0


@dataclass(frozen=True)
class _Expression:
    """C text that a combiner's polynomial can add and multiply."""

    text: str

    def __add__(self, other: "_Expression") -> "_Expression":
        return _Expression(f"({self.text} + {other.text})")

    def __mul__(self, other: "_Expression | float") -> "_Expression":
        return _Expression(
            f"({self.text} * {other.text if isinstance(other, _Expression) else literal(other)})"
        )


class _StepWriter:
    """Each method but `write` is a kind of step, and takes that step's tensors."""

    def __init__(self, source: Source, step: Step, number: int, widths: tuple[int, ...]) -> None:
        self.source, self.step, self.setting = source, step, step.setting
        self.inputs = [f"v{k}" for k in step.inputs]
        self.x, self.y = self.inputs[0], f"v{number}"
        self.fan_in, self.width = widths[step.inputs[0]], step.width

    def write(self, tensors: list[Tensor]) -> None:
        setting, kind = self.setting, self.step.kind
        if isinstance(setting, Function) and not setting.built_in:
            raise ValueError(f"expected built-in functions only, but C cannot be written for {setting!r}")
        detail = getattr(setting, "name", setting)
        self.source.add("", f"/* {kind}{f' ({detail})' if isinstance(detail, str) else ''} */")
        self.source.array(self.y, self.width)
        getattr(self, kind)(*self.step.pick(tensors))

    def _set(self, *terms: str, bias: Tensor | None = None) -> None:
        terms += () if bias is None else (f"{self.source.table('bias', bias)}[o]",)
        self.source.each(self.width, f"{self.y}[o] = {' + '.join(terms) or 0};")

    def _over_inputs(self, bias: Tensor | None) -> Any:
        self._set(bias=bias)
        return self.source.block(f"for (int i = 0; i < {self.fan_in}; i++)")

    def _row(self, name: str, role: str, values: Tensor, row: str = "i") -> str:
        self.source.add(f"const float *{name} = {self.source.table(role, values)} + {row} * {self.width};")
        return f"{name}[o]"

    def contraction(self, weight: Any, base_weight: Any, bias: Any, grid: Any) -> None:
        with self._over_inputs(bias):
            curves, others = 0, []
            if base_weight is not None:
                curve = "gelu" if self.setting.base_name == "gelu" else "silu"
                self.source.add(f"const float s = @{curve}({self.x}[i]);")
                others.append(f"s * {self._row('base', 'base_weight', base_weight)}")
            if weight is not None:
                curves, row = expand(self.source, self.setting, f"{self.x}[i]", grid)
                self._row("w", "weight", weight, row)
            accumulate(self.source, self.y, self.width, curves, others)

    def edge_sum(self, weight: Tensor, scale: Tensor, translation: Tensor, bias: Any) -> None:
        rates = 1 / torch.where(scale < 0, scale.clamp(max=-MIN_SCALE), scale.clamp(min=MIN_SCALE))
        with self._over_inputs(bias):
            self.source.add(f"const float t = {self.x}[i];")
            u = f"(t - {self._row('at', 'translation', translation)}) * {self._row('rate', 'rate', rates)}"
            curve = f"@{self.setting.name}(@limit({u}, {literal(self.setting.reach)}))"
            accumulate(self.source, self.y, self.width, 0, [f"{self._row('w', 'weight', weight)} * {curve}"])

    def linear(self, weight: Tensor, bias: Any) -> None:
        with self._over_inputs(bias):
            accumulate(
                self.source, self.y, self.width, 0, [f"{self.x}[i] * {self._row('w', 'weight', weight)}"]
            )

    def norm(self, weight: Tensor, bias: Tensor) -> None:
        source, x, y, count = self.source, self.x, self.y, self.width
        with source.block():
            source.add("float mean = 0, variance = 0;")
            self._set(f"{x}[o] - {x}[0]")  # exact for inputs that share a large offset
            source.each(count, f"mean += {y}[o];")
            source.each(count, f"{y}[o] -= mean / {count};")
            source.each(count, f"variance += {y}[o] * {y}[o];")
            source.add(f"const float rate = 1 / sqrtf(variance / {count} + {literal(self.setting)});")
            self._set(f"{y}[o] * rate * {source.table('scale', weight)}[o]", bias=bias)

    def affine(self, scale: Tensor, shift: Tensor | None) -> None:
        x = f"{self.x}[o]"
        if shift is not None and (large := shift.abs() > SMALL_SHIFT).any():
            centre = torch.where(large, -shift / scale, 0).float().nan_to_num(0, 0, 0).double()
            x, shift = f"({x} - {self.source.table('centre', centre)}[o])", shift + scale * centre
        self._set(f"{x} * {self.source.table('scale', scale)}[o]", bias=shift)

    def add(self, bias: Any) -> None:
        self._set(*(f"{x}[o]" for x in self.inputs), bias=bias)

    def silu(self) -> None:
        self._set(f"@silu({self.x}[o])")

    def products(self) -> None:
        x, y, sums = self.x, self.y, 2 * self.width - self.fan_in
        self.source.each(sums, f"{y}[o] = {x}[o];")
        self.source.each(
            self.width - sums, f"{y}[{sums} + o] = {x}[{sums} + 2 * o] * {x}[{sums + 1} + 2 * o];"
        )

    def combine(self, coefficients: Any, bias: Any) -> None:
        combiner, (text, *others) = COMBINERS[self.setting], (f"{x}[o]" for x in self.inputs)
        if combiner.polynomial is None:
            for other in others:
                text = f"@{combiner.selects}({text}, {other})"
        else:
            rows = [] if coefficients is None else coefficients
            factors = [_Expression(f"{self.source.table('coefficient', row)}[o]") for row in rows]
            text = combiner.polynomial([_Expression(each) for each in (text, *others)], factors).text
        self._set(text, bias=bias)

    def concat(self) -> None:
        for k, x in enumerate(self.inputs):
            self.source.each(self.fan_in, f"{self.y}[{k * self.fan_in} + o] = {x}[o];")

    def module(self, *arguments: Any) -> None:
        raise ValueError(
            f"expected the network's own modules, but C cannot be written for {self.setting.module!r}"
        )

    def batch_norm(self, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> None:
        scale = weight * (variance + self.setting[0]).rsqrt()
        self.affine(scale, bias - mean * scale)

    def fixed(self, numbers: Tensor, frames: Tensor, ends: Tensor) -> None:
        self._set()
        for (function, source, target), (a, b, c, d), frame in zip(
            self.setting.edges, numbers, frames, strict=True
        ):
            centre, b = frame[0].float(), b * frame[1]
            u = f"({self.x}[{source}] - {literal(centre)}) * {literal(b)}"
            with self.source.block():
                self.source.add(
                    f"const float u = {u} + {literal(c + (centre - frame[0]) * b)};",
                    f"{self.y}[{target}] += {literal(a)} * {function.in_c('u')} + {literal(d)};",
                )

    def activation(self, weight: Tensor, grid: Tensor) -> None:
        source = self.source
        with source.block(f"for (int i = 0; i < {self.width}; i++)"):
            curves, first = expand(source, self.setting, f"{self.x}[i]", grid)
            source.add(
                f"const float *w = {source.table('weight', weight)} + {first};",
                f"{self.y}[i] = {self.inputs[1]}[i];",
            )
            source.each(curves, f"{self.y}[i] += b[g] * w[g];", "g")


def write_network(source: Source, network: Network) -> str:
    """Run a float64 `network` on the array `v0`. Returns the name of its output."""
    steps = lower(network)
    plan, tensors = steps.plan, list(assemble(steps.plan, steps.pieces()))
    for number, step in enumerate(plan.steps, 1):
        _StepWriter(source, step, number, plan.widths).write(tensors)
    return f"v{len(plan.steps)}"
