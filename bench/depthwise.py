"""Grouped convolutions against our own full one: `python -m bench.depthwise [--quick]`.

A depthwise 3x3 convolution of 64 channels should take a fifth of the full one's time, or less.
"""

import sys

import torch

import fckan_kernels as fk

from .measure import Step, race

# Batch, channels, side and groups.
QUICK = [(8, 64, 28, 64), (2, 64, 8, 64)]
OTHERS = [(32, 64, 32, 64), (1, 64, 128, 64), (16, 128, 14, 128), (8, 64, 28, 8)]


def both_passes(groups: int, x: torch.Tensor) -> Step:
    conv = fk.FCKANConv2d(x.shape[1], x.shape[1], 3, padding=1, groups=groups)
    inputs = [x, *conv.parameters()]
    return lambda: torch.autograd.grad(conv(x).sum(), inputs)


def main() -> None:
    print("| Input | Groups | Grouped, ms | Full, ms | Ratio |\n| --- | --- | --- | --- | --- |")
    for batch, channels, side, groups in QUICK if "--quick" in sys.argv else QUICK + OTHERS:
        x = torch.randn(batch, channels, side, side, requires_grad=True)
        grouped, full = race(
            {"grouped": both_passes(groups, x), "full": both_passes(1, x)}, rounds=5
        ).values()
        shape = "x".join(map(str, x.shape))
        print(f"| {shape} | {groups} | {1e3 * grouped:.3g} | {1e3 * full:.3g} | {full / grouped:.1f}x |")


if __name__ == "__main__":
    main()
