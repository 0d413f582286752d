"""One call that fits a small model as closely as it can go."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...limits import whole_number
from ...nn import Network
from ...nn.state.devices import in_float64
from ...nn.state.reparametrized import deep_copy
from ..arguments import as_input, as_network, as_rows, cannot_hold
from ..loop import predict
from .levenberg import minimize
from .sparse import minimize_sparse
from .squared_error import FITTED, SquaredError

# Each costs an evaluation a step. In 40 steps on x·y, 2 leave a fiftieth of the error of none.
CORRECTIONS = 2


class Fit(NamedTuple):
    """What `fit` reached: the root mean square error on its data, and the number of steps it took."""

    rmse: float
    steps: int


@torch.inference_mode(False)  # the Jacobian needs autograd
def fit(
    model: nn.Module, x: Any, y: Any, *, steps: int = 200, sparsity: float = 0.0, weights: Any = None
) -> Fit:
    """Minimise the squared error of a small model by Levenberg-Marquardt, in place.

    The work is done in float64 and in eval mode, on all rows at once, and the model is only written at the
    end. Parameters that need no gradient stay as they are; at most 4,096 may need one.

    `x` and `y` may be in any units. Each output's error counts as a share of its own spread, and inputs that
    lie away from the model's curves get a fixed scale and shift inside it.

    Args:
        x, y: `[rows, in]` and `[rows, out]`, as tensors or arrays.
        steps: The most steps to take. It ends sooner once the error has stopped falling.
        sparsity: A penalty on each edge in use, before `prune`. `1e-3` ends the edges that explain less
            than about 1 % of the spread of `y`. Fit again without it afterwards.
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
        error = SquaredError(network, x, y, weights)
        point, taken = (
            minimize_sparse(error, sparsity, steps)
            if sparsity
            else minimize(
                error.linearize, error.start, steps, remainder=error.remainder, corrections=CORRECTIONS
            )
        )
        _require_held(network, error, point)
        # A start in the data's units may be worse than the model was, and a few steps may not make up for it.
        if sparsity or error(point) <= error.initial_error:
            error.write(point, network)
        squares = (in_float64(predict(network, as_input(network, x))) - y).square().mean(1)
    return Fit(float((squares @ weights / weights.sum()).sqrt()), taken)


def _require_held(network: Network, error: SquaredError, point: Tensor) -> None:
    """Refuse a result if the model's dtype overflows on it, or rounds away half of the targets' variance."""
    dtype, trial = next(network.parameters()).dtype, deep_copy(network)
    error.write(point, trial)
    outputs = in_float64(predict(trial, as_input(trial, error.x)))
    for held, reached in ((error.y.to(dtype), 0.0), (outputs, error(point))):
        lost = ((held - error.y) * error.factors)[error.shares > 0].square().sum()
        if not lost <= 2 * reached + FITTED:
            raise cannot_hold(dtype, "fit")
