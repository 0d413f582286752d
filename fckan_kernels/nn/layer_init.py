"""How a single layer starts: as the ordinary layer `elu(x) @ weight`, as nearly as its functions can draw it.

A layer goes into other people's networks, often behind a norm. The norm scales the signal back to a spread of
1, so each layer multiplies the gradient by its curves' slope over their spread. That ratio is 1 for a line,
1.04 for ELU, 1.21 for ReLU and 5.0 for Morlet's wavelet. ELU also has a slope of 1 at 0 and never a larger
one, so in a stack with no norms the signal neither fades nor grows. `bench/depth.py` measures both.
"""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import elu

from ..functions import Basis, GridBasis, Wavelet
from ..functions.combiners import combiner
from ..functions.series import BASE_CURVES, is_single_curve
from .init import (
    AS_ELU,
    INITIALIZERS,
    REACH,
    TermWeights,
    assign,
    base_factors,
    basis_values,
    draw_on_grid,
    normal_points,
    ridge_fit,
    shapes_on_grid,
    unit_noise,
    wobbles,
)
from .spec import NetworkSpec

# An edge has a slope of 1 on inputs with this standard deviation, so a stack's activations settle near it.
SMALL = 0.2
# Only a base term follows large inputs. So beside a branch that has one, a branch that has none keeps the
# start of whole networks, at this size.
SIDE_BRANCH = 0.3
# The cost of a wavelet's squared weight, beside its misfit. Stretching a wavelet makes it straighter,
# but needs larger weights, which train more slowly.
WEIGHT_COST = 0.08
# The largest constant that a wavelet's edges may add to a node, as a multiple of their slope.
MAX_OFFSET = 0.1


def starting_as_elu(spec: NetworkSpec) -> NetworkSpec:
    """The one-layer `spec` with this start, unless its combiner has products that cannot start at 0."""
    (stage,) = spec.stages
    kind, blocks = combiner(stage.combine), [block for (block,) in stage.branches]
    if kind.degree > 1 and not kind.coefficients:
        return spec
    terms = [block.terms[0] for block in blocks]
    gains, aside = [term.gain for term in terms], [False] * len(terms)
    if kind.polynomial:  # the branches are added up, so their variances should add up to 1
        aside = [not term.base and any(each.base for each in terms) for term in terms]
        sizes = [SIDE_BRANCH if each else 1 for each in aside]
        total = math.hypot(*sizes) / (len(terms) if stage.combine == "mean" else 1)
        gains = [size / total for size in sizes]
    terms = [
        dataclasses.replace(term, init="default" if side else AS_ELU, gain=gain)
        for term, side, gain in zip(terms, aside, gains, strict=True)
    ]
    branches = tuple(
        (dataclasses.replace(block, terms=(term,)),) for block, term in zip(blocks, terms, strict=True)
    )
    return dataclasses.replace(spec, stages=(dataclasses.replace(stage, branches=branches),))


def _slopes(curves: Tensor, x: Tensor) -> Tensor:
    """`curves` is `[points, curves]`, at the points `x`."""
    return curves.diff(dim=0) / x.diff()[:, None]


def _with_slopes(curves: Tensor, x: Tensor) -> Tensor:
    """`curves` above their slopes, so that a least-squares fit matches both."""
    return torch.cat([curves, _slopes(curves, x)]) / math.sqrt(len(x))


def _base_curve(term: TermWeights, x: Tensor) -> Tensor:
    """The base term's curve at `x`, which is 0 if there is no base term."""
    return BASE_CURVES[term.spec.base_name].formula(x)[..., 0] * bool(term.spec.base)


def _edge_slope(term: TermWeights, curve: Tensor) -> float:
    """The root mean square slope of the base term plus `curve`, which is given at `normal_points(SMALL)`."""
    x = normal_points(SMALL)
    return float(_slopes((curve + _base_curve(term, x))[:, None], x).square().mean().sqrt()) or 1


def _base_on_grid(term: TermWeights, function: GridBasis) -> Tensor:
    """`shapes_on_grid` for the base term, which reads each input in its own units."""
    ends = torch.tensor(function.grid_range, dtype=torch.float32, device="cpu").view(-1, 2)
    middle, stretch, factors = ends.mean(1, keepdim=True), ends.diff() / (2 * REACH), base_factors(term, ends)
    return shapes_on_grid(
        function, term.in_features, lambda x: (factors * _base_curve(term, middle + stretch * x))[..., None]
    )[..., 0]


def _draw_with_basis(term: TermWeights, function: Basis, weight: Tensor) -> tuple[Tensor, float]:
    """The curves' weights for edges that are `weight` times ELU, and the slope of such an edge."""

    def shapes(x: Tensor) -> Tensor:
        return torch.stack([elu(x), _base_curve(term, x), *wobbles(x)], dim=-1)

    small, wide = normal_points(SMALL), normal_points(1)
    if isinstance(function, GridBasis):
        coefficients, drawn = draw_on_grid(function, term.in_features, shapes, small)
        coefficients[..., 1] = _base_on_grid(term, function)
        factor = float(shapes(small).norm()) / (float(drawn.norm()) or 1)
        coefficients, drawn = coefficients * factor, drawn * factor
    else:
        values = _with_slopes(basis_values(function, wide), wide)
        coefficients = ridge_fit(values, _with_slopes(shapes(wide), wide))
        drawn = basis_values(function, small) @ coefficients
    mixture = unit_noise(weight, term.in_features, coefficients.shape[-1], term.out_features)
    mixture[:, 0], mixture[:, 1] = weight, -weight  # the curves take back what the base term adds
    return coefficients.to(weight) @ mixture, _edge_slope(term, drawn[:, 0] - drawn[:, 1])


def _draw_with_wavelet(term: TermWeights, function: Wavelet, weight: Tensor) -> tuple[Tensor, float]:
    """As `_draw_with_basis`. It also moves and stretches the wavelet, to the flank that fits best."""
    x = normal_points(1)[2::5]
    scales, centres = 2 ** (x.new_tensor(range(17)) / 4), x.new_tensor(range(-40, 41)) / 10
    scale, centre = torch.cartesian_prod(scales, centres).T
    flanks = _with_slopes(function.formula(x[:, None] / scale + centre).nan_to_num(0, 0, 0), x)
    wanted = _with_slopes((elu(x) - _base_curve(term, x))[:, None], x)
    overlaps, squares = (flanks * wanted).sum(0), flanks.square().sum(0)
    best = (overlaps.square() / (squares + WEIGHT_COST)).argmax()
    term.scale.fill_(float(scale[best]))
    term.translation.fill_(float(-centre[best] * scale[best]))

    size = float(overlaps[best]) / (float(squares[best]) or 1)
    drawn = size * function.formula(normal_points(SMALL) / scale[best] + centre[best]).nan_to_num(0, 0, 0)
    slope = _edge_slope(term, drawn)
    # A flank need not pass through 0. Its constant cancels where a node's weights add up to 0.
    offset = max(abs(float(drawn.mean())) / slope, MAX_OFFSET)
    return size * (weight - weight.mean(0) * (1 - MAX_OFFSET / offset)), slope


def _start(term: TermWeights) -> None:
    function = term.function
    if term.weight is None or is_single_curve(function):
        return INITIALIZERS["default"](term)  # these have one shape, and are an ordinary layer already
    weight = unit_noise(term.weight, term.in_features, term.out_features)
    weight /= weight.square().mean().sqrt()  # a narrow layer has too few edges for their sizes to average out
    draw: Any = _draw_with_wavelet if isinstance(function, Wavelet) else _draw_with_basis
    with torch.autocast("cpu", enabled=False):
        curves, slope = draw(term, function, weight)
    size = term.spec.gain / (slope * math.sqrt(term.in_features))
    assign(term.weight, size * curves)
    if term.base_weight is not None:
        assign(term.base_weight, size * weight * base_factors(term, weight))
    if term.scaler is not None:
        term.scaler.fill_(1)


INITIALIZERS[AS_ELU] = _start
