"""The rival: each layer in closed-form plain PyTorch, which the benchmarks hand to `torch.compile`."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fckan_kernels.functions import Basis, BSpline, GridBasis, Wavelet, resolve

LOW, HIGH = -1.5, 1.5


def _meyer(u: Tensor) -> Tensor:
    size = u.abs()
    t = (2 * size - 1).clamp(0, 1)
    return torch.sin(math.pi * size) * torch.cos(math.pi / 2 * t**4 * (35 + t * (-84 + t * (70 - 20 * t))))


# As a paper states them. The package's own formulas are tuned, and a user would not write those.
CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "rbf": lambda u: torch.exp(-(u**2)),
    "rswaf": lambda u: 1 - torch.tanh(u) ** 2,
    "dog": lambda u: -u * torch.exp(-0.5 * u**2),
    "mexican_hat": lambda u: 2 / (math.sqrt(3) * math.pi**0.25) * (u**2 - 1) * torch.exp(-0.5 * u**2),
    "morlet": lambda u: torch.cos(5 * u) * torch.exp(-0.5 * u**2),
    "shannon": lambda u: torch.sinc(u / math.pi),
    "meyer": _meyer,
}


class PlainBasis(nn.Module):
    """An expansion and one `F.linear`, with an optional SiLU term."""

    def __init__(self, in_features: int, out_features: int, function: Basis, base: bool) -> None:
        super().__init__()
        self.function = function
        self.linear = nn.Linear(in_features * function.coefficients, out_features, bias=False)
        self.base = nn.Linear(in_features, out_features, bias=False) if base else None
        grid = function.initial_grid(in_features).float() if isinstance(function, GridBasis) else None
        self.register_buffer("grid", grid)
        self.register_buffer("index", torch.arange(float(function.coefficients)))

    def expand(self, x: Tensor) -> Tensor:
        function = self.function
        if isinstance(function, BSpline) and not function.uneven and function.spline_order == 3:
            steps = (x - LOW) * (function.largest_size / (HIGH - LOW))
            distance = (steps[..., None] - (self.index - 1)).abs()
            return (F.relu(2 - distance) ** 3 - 4 * F.relu(1 - distance) ** 3) / 6
        if function.name == "relu" and not function.uneven:
            steps = (x - LOW) * (function.largest_size / (HIGH - LOW))
            length, before_end = function.spline_order + 1, (self.index + 1) - steps[..., None]
            return (F.relu(before_end) * F.relu(length - before_end) * (4 / length**2)) ** 2
        if function.name in CURVES:
            steps = (x - LOW) * ((function.coefficients - 1) / (HIGH - LOW))
            return CURVES[function.name](steps[..., None] - self.index)
        return function.evaluate(x, self.grid)

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(self.expand(x).flatten(-2))
        return y if self.base is None else y + self.base(F.silu(x))


class PlainConvolution(nn.Module):
    """Each pixel's basis and an ordinary convolution, with a SiLU term wherever ours has one."""

    def __init__(self, axes: int, function: str, channels: int, outputs: int, *geometry: int) -> None:
        super().__init__()
        basis, conv = resolve(function), (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1]
        assert isinstance(basis, Basis)
        self.basis = PlainBasis(1, 1, basis, False)
        self.basis.linear = None
        self.curves = conv(channels * basis.coefficients, outputs, *geometry)
        self.base = conv(channels, outputs, *geometry, bias=False) if isinstance(basis, GridBasis) else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.curves(self.basis.expand(x).movedim(-1, 2).flatten(1, 2))
        return y if self.base is None else y + self.base(F.silu(x))


class PlainWavelet(nn.Module):
    def __init__(self, in_features: int, out_features: int, function: Wavelet) -> None:
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.randn(out_features, in_features) / math.sqrt(3 * in_features))
        self.scale = nn.Parameter(torch.ones(out_features, in_features))
        self.translation = nn.Parameter(torch.zeros(out_features, in_features))

    def forward(self, x: Tensor) -> Tensor:
        u = (x[..., None, :] - self.translation) / self.scale
        return (self.weight * CURVES[self.function.name](u)).sum(-1)


def plain_layer(
    in_features: int, out_features: int, function: str | Basis | Wavelet, base: bool
) -> nn.Module:
    resolved = resolve(function)
    if isinstance(resolved, Wavelet):
        return PlainWavelet(in_features, out_features, resolved)
    assert isinstance(resolved, Basis)
    return PlainBasis(in_features, out_features, resolved, base)


def plain_kan(widths: list[int], function: str | Basis | Wavelet = "bs", base: bool = True) -> nn.Module:
    return nn.Sequential(*(plain_layer(*pair, function, base) for pair in itertools.pairwise(widths)))


class PlainFCKAN(nn.Module):
    """The paper's DoG+BS network with the quadratic combiner."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths[:-1])
        self.branches = nn.ModuleList(plain_kan(widths, function, base=False) for function in ("dog", "bs"))

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        x = self.norms[0](x)
        for first, *later in self.branches:
            y = first(x)
            for norm, layer in zip(list(self.norms)[1:], later, strict=True):
                y = layer(norm(y))
            outputs.append(y)
        a, b = outputs
        return a + b + a * b + a * a + b * b


class PlainDefaultFCKAN(nn.Module):
    """The default `FCKAN`: DoG beside splines with a base term, and the learned combiner."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.dog, self.splines = plain_kan(widths, "dog", base=False), plain_kan(widths)
        self.mix = nn.Parameter(torch.ones(4, widths[-1]))

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.dog(x), self.splines(x)
        return self.mix[0] * (a + b) + self.mix[1] * a * b + self.mix[2] * (a * a + b * b) + self.mix[3]


class PlainFCKANLayer(PlainDefaultFCKAN):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__([in_features, out_features])
