"""Both passes of our convolutions beside a compiled rival: `python -m bench.convolutions [--only WORD]`."""

import argparse
import functools
import json
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

import fckan_kernels as fk

from .measure import Step, race
from .report import describe_machine, markdown
from .rivals import PlainConvolution

CLASSES = {3: fk.FCKANConv1d, 4: fk.FCKANConv2d, 5: fk.FCKANConv3d}


class Case(NamedTuple):
    image: tuple[int, ...]
    outputs: int
    size: int = 3
    stride: int = 1
    groups: int = 1
    function: str = "bs"

    @property
    def name(self) -> str:
        kernel = "x".join([str(self.size)] * (len(self.image) - 2))
        notes = f", stride {self.stride}" * (self.stride > 1) + ", depthwise" * (self.groups > 1)
        return f"{self.function} {kernel}{notes}, {'x'.join(map(str, self.image))} to {self.outputs}"

    def geometry(self) -> tuple[int, ...]:
        padding = 0 if self.size == self.stride else self.size // 2
        return self.image[1], self.outputs, self.size, self.stride, padding, 1, self.groups

    def ours(self) -> nn.Module:
        return CLASSES[len(self.image)](*self.geometry(), functions=self.function)

    def rival(self) -> nn.Module:
        plain = PlainConvolution(len(self.image) - 2, self.function, *self.geometry())
        return torch.compile(plain, dynamic=False)  # type: ignore[return-value]


CASES = (
    Case((32, 3, 32, 32), 16),
    Case((64, 16, 16, 16), 16),
    Case((16, 64, 28, 28), 64),
    Case((32, 16, 32, 32), 32, stride=2),
    Case((8, 3, 96, 96), 64, size=7, stride=2),
    Case((16, 24, 20, 20), 40, size=5),
    Case((16, 96, 14, 14), 48, size=1),
    Case((16, 3, 64, 64), 96, size=8, stride=8),
    Case((32, 256, 4, 4), 256),
    Case((2, 8, 12, 12), 8),
    Case((32, 12, 500), 24, size=7),
    Case((2, 8, 24, 24, 24), 16),
    Case((1, 1, 48, 48, 48), 8),
    Case((16, 32, 28, 28), 32, groups=32),
    Case((2, 48, 14, 14), 48, groups=48),
    Case((8, 192, 7, 7), 192, size=5, groups=192),
    Case((32, 16, 16, 16), 32, function="rbf"),
    Case((32, 16, 16, 16), 32, function="chebyshev"),
)


def _both_passes(module: nn.Module, tensors: list[Tensor], grad: Tensor) -> object:
    return torch.autograd.grad(module(tensors[0]), tensors, grad)


def steps(case: Case) -> dict[str, Step]:
    x, ours = torch.randn(case.image, requires_grad=True), case.ours()
    grad = torch.randn_like(ours(x))
    modules = {"ours": ours, "rival": case.rival()}
    return {
        name: functools.partial(_both_passes, m, [x, *m.parameters()], grad) for name, m in modules.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--results", type=Path, help="also write the figures to this JSON file")
    options, found = parser.parse_args(), {}
    for case in (case for case in CASES if options.only in case.name):
        torch.manual_seed(0)
        torch.compiler.reset()
        found[case.name] = race(steps(case), rounds=7)
    ratios = {name: seconds["rival"] / seconds["ours"] for name, seconds in found.items()}
    rows = [
        [name, *(f"{1e3 * seconds[who]:.3g}" for who in ("ours", "rival")), f"{ratios[name]:.1f}x"]
        for name, seconds in found.items()
    ]
    mean = ["geometric mean", "", "", f"{statistics.geometric_mean(ratios.values()):.1f}x"]
    print(markdown(("Work", "Ours ms", "Rival ms", "Ratio"), [*rows, mean]))
    if options.results:
        options.results.write_text(
            json.dumps({"machine": describe_machine(None), "seconds": found}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
