"""What a plan computes, a step at a time.

A backend with kernels for whole plans has a `plan` module with these:

- `row_limit(plan, dtype)`: the most rows for which it should run `plan`; 0 for never, `None` for any.
- `forward(plan, x, tensors, dtype, save)`: `(walk(...), saved)`. With `save`, `saved` is a flat tensor of
  `rows · plan.saved_width` numbers in the precision of the arithmetic, laid out as the backend likes.
  Without, or if that width is 0, it is `None`.
- `backward(plan, grad_output, x, saved, tensors, needed)`: a gradient for each of `(x, *tensors)` that is
  `needed`, and `None` for the others. That of one of `plan.constants` is never needed.
- `ASSEMBLES`: whether those two also take a plan with an assembly, and then pieces for `tensors`.

It may have `copy_of(tensor)`, a quicker `clone`. It may also have `derivative`, as below, and with it
`differentiates(plan)`: whether it should be used.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..steps import Plan, Step
from . import activation, combine, contraction, edge_sum, fixed, norm
from .common import gradients, widened, without_autocast


class Operators(NamedTuple):
    """The operators that steps call, with the arguments of their front ends in `ops`."""

    contract: Callable[..., Tensor]
    edge_sum: Callable[..., Tensor]
    combine: Callable[..., Tensor]
    add_curves: Callable[..., Tensor]
    layer_norm: Callable[..., Tensor]
    batch_norm: Callable[..., Tensor]


def _contract(x: Tensor, *arguments: Any) -> Tensor:
    weight, base_weight, bias, grid, function, dtype = arguments
    return contraction.forward(x, None, weight, base_weight, bias, grid, function, 0, dtype)


REFERENCE = Operators(
    _contract, edge_sum.forward, combine.forward, activation.forward, norm.layer_norm, norm.batch_norm
)


def scaled(weight: Tensor, *factors: Tensor | None) -> Tensor:
    """`weight` (`[in, ..., out]`) times the `[in, out]` factors that are not `None`."""
    for factor in factors:
        if factor is not None:
            weight = weight * (factor if weight.dim() == 2 else factor[:, None]).to(weight.dtype)
    return weight


def _assembled(how: str, pieces: list[Tensor], rounds: bool) -> Tensor:
    if how == "stack":
        return torch.stack(pieces)
    weight, *factors = pieces
    return scaled(weight if rounds or not factors else widened(weight, weight.dtype), *factors)


def assemble(plan: Plan, pieces: Sequence[Tensor], rounded: Sequence[int | None] = ()) -> Sequence[Tensor]:
    """The tensors that the steps of `plan` read. Products not among `rounded` are in float32 or more."""
    if not plan.assembly:
        return pieces
    return [
        _assembled(how, [pieces[n] for n in own], k in rounded) for k, (how, own) in enumerate(plan.assembly)
    ]


def _call(module: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    """A module that is not ours gets its input in the dtype of its floating-point tensors, if it has any."""
    own = [] if hasattr(module, "lower") else [*module.parameters(), *module.buffers()]
    dtypes = [each.dtype for each in own if each.is_floating_point()]
    return module(x.to(dtypes[0]) if dtypes else widened(x, dtype))


def _of_one_dtype(values: list[Tensor]) -> list[Tensor]:
    mixed = any([each.dtype is not values[0].dtype for each in values])  # noqa: C419 (for torch.compile)
    return [each.float() for each in values] if mixed else values


def run_step(
    step: Step, inputs: list[Tensor], tensors: list[Any], dtype: torch.dtype, operators: Operators
) -> Tensor:
    """The step's value, from its own `inputs` and `tensors`.

    A layer's value has `dtype`. The other steps work in at least float32, except that those which join
    values leave half precision as it is.
    """
    x = inputs[0]
    match step.kind:
        case "contraction":
            return operators.contract(x, *tensors, step.setting, dtype)
        case "edge_sum":
            return operators.edge_sum(x, *tensors, step.setting, dtype)
        case "linear":
            weight, bias = [None if each is None else each.to(dtype) for each in tensors]
            with without_autocast(x):
                return nn.functional.linear(x.to(dtype), weight.T, bias)  # type: ignore[union-attr]
        case "module":
            module, takes_dtype = step.setting
            return module(x, *tensors, dtype) if takes_dtype else _call(module, x, dtype)
        case "combine":
            return operators.combine(_of_one_dtype(inputs), *tensors, step.setting)
        case "concat":
            return torch.cat(_of_one_dtype(inputs), dim=1)
        case "add":
            return sum([*inputs[1:], *[bias.to(x.dtype) for bias in tensors if bias is not None]], x)
        case "activation":
            return operators.add_curves(*inputs, *tensors, step.setting)
    x, wide = widened(x, dtype), [widened(tensor, dtype) for tensor in tensors[:2]]
    match step.kind:
        case "norm":
            return operators.layer_norm(x, *wide, step.setting)
        case "batch_norm":
            return operators.batch_norm(x, *wide, *tensors[2:], *step.setting)
        case "affine":
            return x * wide[0] if wide[1] is None else torch.addcmul(wide[1], x, wide[0])
        case "fixed":
            return fixed.forward(x, wide[0], wide[1], tensors[2], step.setting, step.width)
        case "silu":
            return nn.functional.silu(x)
        case "products":
            first = 2 * step.width - x.shape[1]
            return torch.cat([x[:, :first], x[:, first::2] * x[:, first + 1 :: 2]], dim=1)
    raise ValueError(f"expected a kind of step that plans have, got {step.kind!r}")


def walk_in(
    plan: Plan, x: Tensor, pieces: Sequence[Tensor], dtypes: Sequence[torch.dtype], operators: Operators
) -> Tensor:
    """The last value of `plan`, with one of `dtypes` for each step."""
    values: list[Any] = [x]
    in_half = [step for step, dtype in zip(plan.steps, dtypes, strict=True) if dtype.itemsize < 4]
    tensors = assemble(plan, pieces, [k for step in in_half for k in step.tensors])
    last_reader = {value: k for k, step in enumerate(plan.steps) for value in step.inputs}
    for k, step in enumerate(plan.steps):
        values.append(
            run_step(step, [values[n] for n in step.inputs], step.pick(tensors), dtypes[k], operators)
        )
        for value in step.inputs:
            if last_reader[value] == k:  # so that a deep network does not hold every layer's output
                values[value] = None
    return values[-1]


def walk(
    plan: Plan, x: Tensor, pieces: Sequence[Tensor], dtype: torch.dtype, operators: Operators = REFERENCE
) -> Tensor:
    """`[rows, in]` to `[rows, out]` in `dtype`. The values between steps are in at least float32."""
    x = widened(x, dtype)
    y = walk_in(plan, x, pieces, [x.dtype] * len(plan.steps), operators)
    return y if y.dtype is dtype else y.to(dtype)


def derivative(
    plan: Plan,
    operands: Sequence[Any],
    order: int,
    dtype: torch.dtype,
    needed: Sequence[bool],
    operators: Operators = REFERENCE,
) -> tuple[Tensor | None, ...]:
    """The `needed` gradients of `grad · Dⁿy[directions]`, where `y = walk(plan, x, tensors)` and n = `order`.

    `operands` are `x, grad, *directions, *tensors`. `grad` may be `None` if only its own is needed. If any
    operand has a leading group axis, each group is such a problem, and all results have that axis.
    """
    if plan.groups(operands) is not None:
        ranks = plan.ranks(operands)
        axes = [
            0 if t is not None and t.dim() > rank else None for t, rank in zip(operands, ranks, strict=True)
        ]
        one = functools.partial(
            derivative, plan, order=order, dtype=dtype, needed=needed, operators=operators
        )
        result_axes: Any = tuple(0 if need else None for need in needed)
        return torch.vmap(one, (axes,), result_axes)(list(operands))

    def product(x: Tensor, grad: Tensor, *others: Tensor, order: int = order) -> Tensor:
        if not order:
            return (grad * walk(plan, x, others[len(others) - len(plan.shapes) :], dtype, operators)).sum()
        grad_input = torch.func.grad(product)(x, grad, *others, order=order - 1)
        return (grad_input * others[order - 1]).sum()

    x, grad, *others = operands
    if grad is None and not order:
        return None, walk(plan, x, others, dtype, operators), *[None] * len(others)
    grad = x.new_zeros(x.shape[0], plan.out_features, dtype=dtype) if grad is None else grad
    return tuple(gradients(product, None, (x, grad, *others), needed))
