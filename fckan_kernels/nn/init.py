"""How weights start. A term's spec names one of `INITIALIZERS`.

In a whole network each edge starts as a random multiple of `tanh`, as closely as its basis can represent
that, plus small random waves. A layer then passes small signals on with a slope of about 1 and squeezes large
ones, so a deep network's activations stay inside its grids and still tell its inputs apart. Independent
random coefficients cannot do both. A single layer has another start, which is in `layer_init`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ..functions import Basis, Function, GridBasis, Linear, LocalBasis, Wavelet
from ..functions.combiners import combiner
from ..functions.grid_basis import DEFAULT_RANGE
from ..functions.series import is_base_curve
from .spec import TermSpec

# The standard deviation at which a deep network's activations settle, on a grid that reaches `REACH` either
# way.
SPREAD = 0.4
REACH = DEFAULT_RANGE[1]
# The size of the random waves that are added to each edge's tanh.
WOBBLE = 0.08
# An edge's tanh is `tanh(STEEPNESS · x) / STEEPNESS`, so a larger value squeezes signals sooner.
STEEPNESS = 1.5
# The mean squared derivatives of SiLU and of that tanh, on inputs whose standard deviation is `SPREAD`.
SILU_SLOPE, TANH_SLOPE = 0.29, 0.65
# The factor on the SiLU term's initial weights. The curves supply the rest of the layer's slope.
BASE_GAIN = 0.7
# Curves fade out over this distance at a grid's ends, where a fine grid would otherwise have a cliff.
FADE = 0.6
# `BASE_GAIN` for a layer whose outputs are multiplied. SiLU is unbounded, so products of it would grow from
# layer to layer unless it starts small.
MULTIPLIED_BASE_GAIN = 0.1
# `BASE_GAIN` for a SiLU term with no curves beside it. From a gain of √2 on, a chain of those grows without
# bound.
LONE_BASE_GAIN = 1.4
# The name of `layer_init`'s initialiser.
AS_ELU = "elu"

Shapes = Callable[[Tensor], Tensor]
"""The curves that an edge starts as a mixture of, along a new last dimension."""


class TermWeights(Protocol):
    """What an initialiser reads and fills."""

    spec: TermSpec
    function: Function
    in_features: int
    out_features: int
    weight: nn.Parameter | None
    base_weight: nn.Parameter | None
    scaler: nn.Parameter | None
    scale: nn.Parameter
    translation: nn.Parameter


class BlockBias(Protocol):
    in_features: int
    terms: Any
    bias: nn.Parameter | None


class StageWeights(Protocol):
    combine: str | None
    branches: Any
    coefficients: nn.Parameter | None
    bias: nn.Parameter | None


def term_settings(combine: str | None, branches: int, products: int) -> dict[str, Any]:
    """A term's `init` and `gain`, given the combiner that its block feeds and the block's product nodes."""
    kind = combiner(combine)
    multiplied, gain = products or kind.degree > 1, kind.gain(branches) * (1.2 if products else 1)
    return {"init": "bounded" if multiplied else "default", "gain": gain}


def uniform_(tensor: Tensor, std: float) -> Tensor:
    return tensor.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std)


def unit_noise(like: Tensor, *shape: int) -> Tensor:
    return uniform_(torch.empty(shape, device=like.device, dtype=torch.float32), 1)


def assign(parameter: Tensor, value: Tensor) -> None:
    if hasattr(parameter, "placements"):  # FSDP has sharded it
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, parameter.device_mesh, parameter.placements)  # type: ignore[attr-defined]
    parameter.copy_(value)


def normal_points(spread: float) -> Tensor:
    return spread * torch.special.ndtri(torch.linspace(0.002, 0.998, 250, dtype=torch.float32, device="cpu"))


def wobbles(x: Tensor) -> list[Tensor]:
    return [WOBBLE * wave for wave in (torch.cos(x), torch.cos(2 * x), torch.sin(2.5 * x))]


def _tanh_shapes(x: Tensor) -> Tensor:
    return torch.stack([torch.tanh(STEEPNESS * x) / STEEPNESS, *wobbles(x)], dim=-1)


def shapes_on_grid(function: GridBasis, in_features: int, shapes: Shapes) -> Tensor:
    """`shapes` at each curve's centre, `[in, coefficients, shapes]`: equally smooth on any grid."""
    sizes = function.sizes(in_features)[:, None].float()
    gaps = sizes + function.spline_order - 1
    step = 2 * REACH / (sizes if isinstance(function, LocalBasis) else gaps)
    offsets = torch.arange(function.coefficients, device="cpu") - gaps / 2
    fade = ((gaps / 2 + 1 - offsets.abs()) * step / FADE).clamp(0, 1)
    return shapes(offsets * step) * fade[..., None]


def basis_values(function: Basis, x: Tensor, grid: Tensor | None = None) -> Tensor:
    values = function.evaluate(x[:, None], grid)
    if values.shape != (len(x), 1, function.coefficients):
        raise ValueError(
            f"expected {function.name}'s formula to turn shape {[len(x), 1]} into "
            f"{[len(x), 1, function.coefficients]}, got {list(values.shape)}"
        )
    return values[:, 0].double().nan_to_num(0, 0, 0)


def draw_on_grid(function: GridBasis, in_features: int, shapes: Shapes, x: Tensor) -> tuple[Tensor, Tensor]:
    """The `[in, coefficients, shapes]` that draw `shapes` up to a factor, and what they draw at `x`."""
    plain = function.for_hidden_inputs()
    grid = plain.initial_grid(1).float()
    low, high = plain.bounds(grid)[0].tolist()
    stretch = (high - low) / (2 * REACH)  # the next layer's grid is as wide as this one
    values = basis_values(plain, (low + high) / 2 + x * stretch, grid)
    drawn = values @ shapes_on_grid(plain, 1, shapes)[0].double()
    return shapes_on_grid(function, in_features, shapes) * stretch, drawn


def ridge_fit(values: Tensor, wanted: Tensor) -> Tensor:
    """The `[coefficients, shapes]` with which the columns of `values` draw those of `wanted`."""
    gram = values.T @ values
    ridge = 1e-3 * gram.diagonal() + 1e-30
    return torch.linalg.solve(gram + ridge.diag(), values.T @ wanted.double())


def _shape_coefficients(function: Basis, in_features: int) -> Tensor:
    """The coefficients that draw `_tanh_shapes`, `[in or 1, coefficients, shapes]`."""
    x = normal_points(SPREAD)
    if isinstance(function, GridBasis):
        coefficients, drawn = draw_on_grid(function, in_features, _tanh_shapes, x)
    else:
        wide = normal_points(1)
        fitted = ridge_fit(basis_values(function, wide), _tanh_shapes(wide))
        coefficients, drawn = fitted[None].float(), basis_values(function, x) @ fitted
    return coefficients * float(_tanh_shapes(x).norm()) / (float(drawn.norm()) or 1)


def _random_basis(term: TermWeights, function: Basis, slope: float) -> Tensor:
    assert term.weight is not None
    coefficients = _shape_coefficients(function, term.in_features).to(term.weight.device)
    mixture = unit_noise(term.weight, term.in_features, coefficients.shape[-1], term.out_features)
    # A narrow layer has too few edges for their sizes to average out.
    mixture[:, 0] /= mixture[:, 0].square().mean().sqrt()
    return (coefficients * (slope / math.sqrt(TANH_SLOPE))) @ mixture


def _steepness(function: Wavelet, spread: float) -> float:
    u = normal_points(spread)
    return float((function.formula(u).nan_to_num(0, 0, 0).diff() / u.diff()).square().mean().sqrt()) or 1


def _random_wavelet(term: TermWeights, function: Wavelet, slope: float) -> Tensor:
    """A wavelet has its own shape, so only the size of its weights is chosen."""
    assert term.weight is not None
    # A wavelet that is flat near 0, as `shannon` is, can only carry a signal further out.
    flat = _steepness(function, 1) > 1.5 * _steepness(function, SPREAD)
    spread = 1 if flat else SPREAD
    values = function.formula(normal_points(spread)).nan_to_num(0, 0, 0)
    # Sized by its slope alone, a wavelet that oscillates, as `meyer` does, would have outputs so small that
    # the signal fades from layer to layer. So the size of its values sets a floor.
    size = slope * max(1 / _steepness(function, spread), 0.25 / (float(values.square().mean().sqrt()) or 1))
    weight = unit_noise(term.weight, term.in_features, term.out_features)
    weight *= size / weight.square().mean().sqrt()
    # An even wavelet adds a constant to each node, which must not push it off the next layer's curves.
    constant, allowed = size * abs(float(values.mean())), 0.6 * slope
    return weight - weight.mean(0) * (1 - allowed / constant) if constant > allowed else weight


def base_factors(term: TermWeights, like: Tensor) -> Tensor | float:
    """The factor on each input's base weights: below 1 for a wide grid, whose input has large values."""
    if not isinstance(term.function, GridBasis):
        return 1
    ends = torch.tensor(term.function.grid_range, dtype=like.dtype, device=like.device).view(-1, 2)
    return (REACH / ends.abs().amax(1, keepdim=True)).clamp(max=1)


def _fill_base(term: TermWeights, parameter: Tensor, gain: float) -> None:
    weight = unit_noise(parameter, term.in_features, term.out_features) * gain / math.sqrt(term.in_features)
    assign(parameter, weight * base_factors(term, weight))


def _start(term: TermWeights, multiplied: bool) -> None:
    gain, function = term.spec.gain, term.function
    base_gain = MULTIPLIED_BASE_GAIN * min(gain, 1) if multiplied else BASE_GAIN * gain
    if term.base_weight is not None:
        _fill_base(term, term.base_weight, base_gain)
    if term.scaler is not None:
        term.scaler.fill_(1)
    if term.weight is None:
        return
    if is_base_curve(function):
        return _fill_base(term, term.weight, base_gain * LONE_BASE_GAIN / BASE_GAIN)
    # The curves supply the slope that the base term leaves.
    slope = math.sqrt(gain**2 - SILU_SLOPE * base_gain**2 * bool(term.spec.base))
    if type(function) is Linear:
        return _fill_base(term, term.weight, base_gain if multiplied else slope)
    draw: Any = _random_wavelet if isinstance(function, Wavelet) else _random_basis
    with torch.autocast("cpu", enabled=False):
        assign(term.weight, draw(term, function, slope) / math.sqrt(term.in_features))


def block_bias(block: BlockBias) -> None:
    """Initialise a block's bias: as `nn.Linear` does if the last term starts that way, and else to 0."""
    if block.bias is not None:
        bound = 1 / math.sqrt(block.in_features)
        if block.terms[-1].spec.init == "linear":
            nn.init.uniform_(block.bias, -bound, bound)
        else:
            nn.init.zeros_(block.bias)


@torch.no_grad()
def stage_coefficients(stage: StageWeights) -> None:
    """Start the `learned` combiner as a sum in a layer that starts as ELU, and else as `quadratic`."""
    if stage.coefficients is not None:
        values = torch.ones(stage.coefficients.shape, device=stage.coefficients.device)
        values[1:] = all(branch[-1].terms[0].spec.init != AS_ELU for branch in stage.branches)
        assign(stage.coefficients, values)


def stage_bias(stage: StageWeights) -> None:
    if stage.bias is not None:
        if combiner(stage.combine).flat_at_zero:
            nn.init.uniform_(stage.bias, -1.5 * SPREAD, 1.5 * SPREAD)
        else:
            nn.init.zeros_(stage.bias)


# `layer_init` adds the initialiser of single layers, and `models.initializers` those of the published models.
INITIALIZERS: dict[str, Callable[[TermWeights], None]] = {
    "default": functools.partial(_start, multiplied=False),
    "bounded": functools.partial(_start, multiplied=True),
}
