"""One call that fits a small model as closely as it can go."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ...limits import whole_number
from ...nn import Network
from ...nn.state.devices import in_float64
from ...nn.state.reparametrized import deep_copy
from ..arguments import as_input, as_network, as_rows, cannot_hold
from ..loop import predict
from ..output_units import shrink_outputs
from .error_bars import ErrorBars, misfit_shares
from .evidence import Smoothed, maximize_evidence
from .prior import Prior
from .result import Fit as Fit  # pickles name it here
from .shrinking import shrinking
from .sparse import select_edges
from .squared_error import FITTED, SquaredError

# A table whose rows come more often than this on average is taken for a lookup table, which has no noise.
MAX_COPIES = 4


@torch.inference_mode(False)  # the Jacobian needs autograd
def fit(
    model: nn.Module,
    x: Any,
    y: Any,
    *,
    steps: int = 200,
    smoothing: float | str = "auto",
    sparsity: float = 0.0,
    weights: Any = None,
) -> Fit:
    """Fit a small model by Levenberg-Marquardt, in place, as smoothly as the data asks for.

    The work is done in float64 and in eval mode, on all rows at once, and the model is only written at the
    end. Parameters that need no gradient stay as they are; at most 4,096 may need one.

    `x` and `y` may be in any units. Each output's error counts as a share of its own spread, and inputs that
    lie away from the model's curves get a fixed scale and shift inside it.

    Args:
        x, y: `[rows, in]` and `[rows, out]`, as tensors or arrays.
        steps: The most steps to take. It ends sooner once the fit has stopped improving.
        smoothing: `"auto"` chooses how smooth each input's curves are, and the noise, by their evidence. A
            number is a fixed strength, such as `1e-6`, and 0 is plain least squares.
        sparsity: A penalty that ends weak edges, before `prune`. `1e-3` ends those that explain less than
            about 1 % of the spread of `y`. The others are then fitted without it.
        weights: How much each row counts, `[rows]`.

    Raises:
        ValueError: If the model's dtype cannot hold the result. The model is then as it was.

    Example:
        >>> from fckan_kernels import KAN
        >>> x = torch.rand(500, 2) * 2 - 1
        >>> fit(KAN([2, 3, 1]), x, x[:, 0] * x[:, 1]).rmse < 1e-3
        True
    """
    network = as_network(model, "fit")
    whole_number("steps", steps, 1)
    if not 0 <= sparsity < math.inf:
        raise ValueError(f"expected sparsity to be finite and at least 0, got {sparsity!r}")
    if smoothing != "auto" and (isinstance(smoothing, str) or not 0 <= smoothing < math.inf):
        raise ValueError(f"expected smoothing to be 'auto', or finite and at least 0, got {smoothing!r}")
    device = in_float64(next(network.parameters()).new_empty(0)).device
    x = as_rows(x, "x", network.in_features).to(device)
    y = as_rows(y, "y", network.out_features, len(x)).to(device)
    weights = (
        torch.ones_like(x[:, 0]) if weights is None else as_rows(weights, "weights", 1, len(x))[:, 0].to(x)
    )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            f"expected weights of at least 0, not all zero, got a smallest of {float(weights.min())}"
        )

    with torch.autocast(x.device.type, enabled=False):
        error = SquaredError(network, x, y, _without_copies(x, y, weights))
        taken = select_edges(error, sparsity, steps - steps // 4) if sparsity else 0
        if isinstance(smoothing, str):
            problem = maximize_evidence(error, steps - taken, warm=bool(sparsity) or not error.moved)
        else:
            problem = Smoothed(error, Prior(error))
            problem.minimize_with(smoothing, steps - taken)
        point, taken, converged = problem.point, taken + problem.steps, problem.converged
        factors, unexplained = None, problem.noise
        rounding = _rounding(network, error, point)
        reason = (
            f"It stopped improving after {taken} steps."
            if converged
            else f"It was still changing after {taken} steps; call fit again, or raise steps."
        )
        # A start in the data's units may be worse than the model was, and a few steps may not make up for it.
        if sparsity or not error.moved or error(point) <= error.initial_error:
            if smoothing == "auto" and problem.prior.has_curves:
                factors, unexplained = shrinking(problem, steps)
            # A model that was made in inference mode can be written only in that mode.
            with torch.inference_mode(next(network.parameters()).is_inference()):
                error.write(point, network)
                if factors is not None:
                    shrink_outputs(network, factors, error.shares @ y)
        else:
            converged, reason = False, f"{taken} steps did not improve on the model, which is left as it was."
        squares = (in_float64(predict(network, as_input(network, x))) - y).square().mean(1)
    result = Fit(float((squares @ weights / weights.sum()).sqrt()), taken)
    result.converged, result.reason = converged, reason
    misfit, high = (share * problem.noise for share in misfit_shares(problem))
    result.noise, result.misfit = (each.sqrt() * error.spreads for each in (unexplained - misfit, misfit))
    result.log_evidence = problem.log_evidence - problem.rows * float(error.spreads.log().sum())
    result.effective_parameters = float(problem.determined.sum())
    result.error_bars = ErrorBars(
        problem, (high + rounding).sqrt() * error.spreads, next(network.parameters())
    )
    return result


def _without_copies(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
    """`weights`, with those of a row's exact copies moved onto that row. The squared error stays the same.

    Copies look like repeated measurements with no noise: 6 among 66 rows made the fit pass through them all.
    Nothing is moved if any repeated input has another target, since its rows then are such measurements.
    """
    rows = weights.nonzero()[:, 0]
    distinct, group = x[rows].unique(dim=0, return_inverse=True)
    first = rows.new_empty(len(distinct)).scatter_reduce_(0, group, rows, "amin", include_self=False)[group]
    if len(rows) > MAX_COPIES * len(distinct) or not y[rows].equal(y[first]):
        return weights
    return torch.zeros_like(weights).index_add_(0, first, weights[rows])


def _rounding(network: Network, error: SquaredError, point: Tensor) -> Tensor:
    """`[out]`: the squared error that the model's dtype adds, as a share of each target's variance.

    It refuses a result if the dtype overflows on it, or rounds away half of the targets' variance.
    """
    dtype, trial = next(network.parameters()).dtype, deep_copy(network)
    error.write(point, trial)
    outputs = in_float64(predict(trial, as_input(trial, error.x)))
    for held, reached in ((error.y.to(dtype), 0.0), (outputs, error(point))):
        lost = ((held - error.y) * error.factors)[error.shares > 0].square().sum()
        if not lost <= 2 * reached + FITTED:
            raise cannot_hold(dtype, "fit")
    return ((outputs - error.outputs(point)) * error.factors)[error.shares > 0].square().sum(0)
