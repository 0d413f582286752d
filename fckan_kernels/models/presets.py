"""The published models, and two baselines, by name."""

import bisect
import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch

from ..functions import RSWAF, Chebyshev, Function, SiLU, Wavelet, resolve
from ..functions.grid_basis import DEFAULT_ORDER, DEFAULT_RANGE, DEFAULT_SIZE
from ..nn import Network
from ..nn.layers import Functions
from ..nn.layout import Width, at_depth, parse_functions, parse_widths
from ..nn.spec import NetworkSpec, one_of
from . import published

Widths = Sequence[Width]
# The presets that have a grid take the layers' grid keywords; these are their published ranges.
GRID_RANGES = {
    "fc_kan": DEFAULT_RANGE,
    "bsrbf_kan": DEFAULT_RANGE,
    "fast_kan": (-2.0, 2.0),
    "faster_kan": (-1.2, 0.2),
    "efficient_kan": (-1.0, 1.0),
    "pykan": (-1.0, 1.0),
}
GRID_OPTIONS = ("grid_size", "spline_order", "grid_range", "learn_grid")


def _plain(widths: Widths) -> list[int]:
    parsed = parse_widths(widths)
    if any(products for _, products in parsed):
        raise ValueError(f"expected widths without product nodes, which only pykan has, got {widths!r}")
    return [sums for sums, _ in parsed]


def _layers(widths: Widths, functions: Functions, grid: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """`(inputs, outputs, *functions)` for each layer."""
    parsed = parse_functions(functions, **grid)
    for depth, (inputs, outputs) in enumerate(pairwise(_plain(widths))):
        yield inputs, outputs, *(at_depth(function, depth) for function in parsed)


def _fc_kan(
    widths: Widths, *, functions: Functions = ("dog", "bs"), combine: str = "quadratic", **grid: Any
) -> NetworkSpec:
    layers = [published.fc_kan_layer(i, o, each) for i, o, *each in _layers(widths, functions, grid)]
    return published.fc_kan(layers, combine)


def _bsrbf_kan(widths: Widths, **grid: Any) -> NetworkSpec:
    return published.chain(published.bsrbf_kan(*layer) for layer in _layers(widths, ("bs", "rbf"), grid))


def _fast_kan(widths: Widths, *, base: bool = True, norm: str | None = "layer", **grid: Any) -> NetworkSpec:
    return published.chain(
        published.fast_kan(i, o, f, SiLU() if base else None, norm)
        for i, o, f in _layers(widths, "rbf", grid)
    )


def _faster_kan(widths: Widths, **grid: Any) -> NetworkSpec:
    return published.chain(published.faster_kan(*layer) for layer in _layers(widths, RSWAF(width=1), grid))


def _efficient_kan(widths: Widths, *, scaler: bool = True, **grid: Any) -> NetworkSpec:
    return published.chain(
        published.efficient_kan(i, o, f, scaler) for i, o, f in _layers(widths, "bs", grid)
    )


def _mlp(widths: Widths) -> NetworkSpec:
    return published.chain(published.mlp(*layer) for layer in pairwise(_plain(widths)))


def _wav_kan(widths: Widths, *, wavelet: str | Function = "mexican_hat") -> NetworkSpec:
    if not isinstance(resolve(wavelet), Wavelet):
        raise ValueError(f"expected wavelet to be a wavelet, such as 'dog' or 'morlet', got {wavelet!r}")
    return published.chain(published.wav_kan(*layer) for layer in _layers(widths, wavelet, {}))


def _pykan(widths: Widths, **grid: Any) -> NetworkSpec:
    (spline,) = parse_functions("bs", **grid)
    return published.chain(
        published.pykan(sum(before), sums, products, at_depth(spline, depth))
        for depth, (before, (sums, products)) in enumerate(pairwise(parse_widths(widths)))
    )


def _cheby_kan(widths: Widths, *, degree: int = 4) -> NetworkSpec:
    return published.chain(published.cheby_kan(*layer) for layer in _layers(widths, Chebyshev(degree), {}))


def _count(spec: NetworkSpec) -> int:
    return sum(parameter.numel() for parameter in Network.from_spec(spec, device="meta").parameters())


def _matched(widths: Widths, activation: str, grid_size: int, spline_order: int) -> NetworkSpec:
    """The MLP whose hidden layers are widened, in proportion, to the size of the DoG+BS network."""
    first, *hidden, last = _plain(widths)
    if not hidden:
        raise ValueError(f"expected widths with a hidden layer to widen, got {widths!r}")
    target = _count(_fc_kan(widths, grid_size=grid_size, spline_order=spline_order))

    def widened(widest: int) -> NetworkSpec:
        sizes = [first, *(max(1, round(width * widest / max(hidden))) for width in hidden)]
        blocks = [published.mlp(i, o, activation, bias=True) for i, o in pairwise(sizes)]
        return published.chain([*blocks, published.mlp(sizes[-1], last, None, bias=True)])

    candidates = range(1, 2 * max(hidden) * (grid_size + spline_order + 3))
    above = bisect.bisect(candidates, target, lo=1, key=lambda widest: _count(widened(widest)))
    return min(map(widened, candidates[above - 1 : above + 1]), key=lambda spec: abs(_count(spec) - target))


def _matched_mlp(
    widths: Widths, *, grid_size: int = DEFAULT_SIZE, spline_order: int = DEFAULT_ORDER
) -> NetworkSpec:
    return _matched(widths, "silu", grid_size, spline_order)


def _spline_mlp(
    widths: Widths, *, grid_size: int = DEFAULT_SIZE, spline_order: int = DEFAULT_ORDER
) -> NetworkSpec:
    return _matched(widths, "spline", grid_size, spline_order)


PRESETS: dict[str, Callable[..., NetworkSpec]] = {
    "fc_kan": _fc_kan,
    "bsrbf_kan": _bsrbf_kan,
    "fast_kan": _fast_kan,
    "faster_kan": _faster_kan,
    "efficient_kan": _efficient_kan,
    "mlp": _mlp,
    "wav_kan": _wav_kan,
    "pykan": _pykan,
    "cheby_kan": _cheby_kan,
    "matched_mlp": _matched_mlp,
    "spline_mlp": _spline_mlp,
}


def preset_options(name: str) -> tuple[str, ...]:
    """The keywords that a preset takes, beside `device` and `dtype`."""
    one_of("the preset", name, PRESETS)
    own = inspect.getfullargspec(PRESETS[name]).kwonlyargs
    return (*own, *(GRID_OPTIONS if name in GRID_RANGES else ()))


def preset(
    name: str, widths: Widths, *, device: Any = None, dtype: torch.dtype | None = None, **options: Any
) -> Network:
    """A published model, with its own layout, initialisation and number of parameters.

    Args:
        name: `fc_kan`, `bsrbf_kan`, `fast_kan`, `faster_kan`, `efficient_kan`, `mlp`, `wav_kan`, `pykan` or
            `cheby_kan`; or `matched_mlp` or `spline_mlp`, which widen the hidden layers until they have
            about as many parameters as the DoG+BS `fc_kan` of these widths.
        options: `functions` and `combine` for `fc_kan`, `wavelet` for `wav_kan`, `degree` for `cheby_kan`,
            and the layers' grid keywords for a model with a grid. `preset_options(name)` lists them all.

    Example:
        >>> sum(p.numel() for p in preset("fc_kan", [784, 64, 10]).parameters())
        560672
    """
    allowed = preset_options(name)
    if unknown := sorted(options.keys() - allowed):
        takes = ", ".join((*allowed, "device", "dtype"))
        raise TypeError(f"expected options of the {name} preset ({takes}), got {', '.join(unknown)}")
    if name in GRID_RANGES:
        options.setdefault("grid_range", GRID_RANGES[name])
    return Network.from_spec(PRESETS[name](widths, **options), device=device, dtype=dtype)
