"""One call that makes a small model satisfy an equation."""

import functools
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._torch import uncompiled
from ...limits import whole_number
from ...nn import Network
from ...nn.state.devices import widest
from ..arguments import as_input, as_rows, cannot_hold
from ..input_units import FULL, follow_inputs
from ..least_squares.result import Constant, Fit
from ..least_squares.squared_error import MAX_PARAMETERS
from .condition import MAX_JACOBIAN, Condition, Equation
from .marching import march
from .model_state import in_eval_mode, snapshot, widened
from .residuals import Residuals, mean_square
from .sizes import match_size, natural_units
from .verdict import judge

PROGRESS_SECONDS = 3.0
# Each stage in time may take this share of `steps`, on top of them.
STAGE_SHARE = 0.1


class ConvergenceWarning(UserWarning):
    """`solve` ended on an answer that may be wrong."""


@torch.inference_mode(False)
@torch.enable_grad()
def solve(
    model: nn.Module,
    conditions: Iterable[tuple[Any, Equation]],
    *,
    constants: Tensor | Iterable[Tensor] = (),
    time: int | None = None,
    steps: int = 200,
    progress: bool = True,
) -> Fit:
    """Make a small model satisfy equations on given points, by Levenberg-Marquardt, in place.

    It minimises the mean over `conditions` of their mean squared residual, in float64 and in eval mode. It
    then checks the answer, and if that may be wrong, warns and returns a result that has not `converged`. On
    Ctrl-C the model keeps the best weights so far.

    Args:
        model: Any module from `[rows, in]`, with at most 4,096 parameters that need a gradient.
        conditions: Pairs `(points, equation)`. `equation(u, x)` gets the model's output and its input, which
            requires a gradient, and returns `[rows]` or `[rows, k]` residuals, each of its own row alone.
        constants: Tensors that the equations read, to be trained too. Start each at about its size.
        time: The index of the input that is time. The solution then grows from its initial state in stages.
        steps: The most steps to take, besides those stages. It ends sooner once it has converged.
        progress: Print a line to standard error every few seconds.

    Example:
        >>> from fckan_kernels import KAN
        >>> def decay(u, t):  # u' = -u
        ...     return torch.autograd.grad(u.sum(), t, create_graph=True)[0] + u
        >>> model, times = KAN([1, 1], spline_order=5), torch.linspace(0, 1, 30)
        >>> _ = solve(model, [(times, decay), ([0.0], lambda u, t: u - 1)])
        >>> round(model(torch.ones(1)).item(), 4)
        0.3679
    """
    model = uncompiled(model)
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected solve to get an nn.Module, got {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):  # the verdict needs hooks, which such a module refuses
        model = nn.Sequential(model)
    whole_number("steps", steps, 1)
    parameters: dict[str, Tensor] = {name: p for name, p in model.named_parameters() if p.requires_grad}
    constants = _checked_constants(constants)
    unknowns = [each for each in constants if each not in set(parameters.values())]
    trained = [*parameters.values(), *unknowns]
    if not 0 < (count := sum(each.numel() for each in trained)) <= MAX_PARAMETERS:
        raise ValueError(
            f"expected 1 to {MAX_PARAMETERS:,} trained parameters for least squares, got {count:,}; "
            "use a smaller model, or freeze some layers"
        )
    device = trained[0].device
    if widest(device) is not torch.float64:
        raise ValueError(f"expected a device with float64, got {device}; move the model to the CPU to solve")
    pairs = [_checked_pair(k, pair, model, device) for k, pair in enumerate(conditions)]
    if not pairs:
        raise ValueError("expected at least one (points, equation) pair in conditions, got none")

    if time is not None:
        whole_number("time", time, 0, pairs[0][1].shape[1] - 1)
    if (rows := sum(len(points) for _, points, _ in pairs)) * count > MAX_JACOBIAN:
        raise ValueError(
            f"expected at most {MAX_JACOBIAN // count:,} points for {count:,} parameters, got {rows:,}"
        )

    ranges = torch.arange(count, device=device).split([each.numel() for each in trained])
    indices = [dict(zip(trained, ranges, strict=True))[each] for each in constants]
    with in_eval_mode(model):
        with widened(model, trained):
            checked = [Condition(*pair, model, parameters, unknowns) for pair in pairs]
            _require_used(unknowns, checked)
        start, restore, problem = _loss(model, checked), snapshot(model, unknowns), None
        try:
            if isinstance(model, Network):
                domain = as_input(model, torch.cat([each.points for each in checked]))
                follow_inputs(model, domain, by_grids=True, cover=FULL)
            with widened(model, trained):
                report, taken = _reporter(progress), 0
                match_size(model, checked)
                units = natural_units(model, checked, unknowns)
                examine = functools.partial(judge, model, checked, units, indices, time is not None)
                if time is not None and examine().fault:
                    taken = march(model, checked, unknowns, time, math.ceil(STAGE_SHARE * steps), report)
                problem = Residuals(checked, natural_units(model, checked, unknowns))
                left = steps - problem.minimize(steps, report)
                if left and examine().fault:  # a plateau looks like a minimum for many steps
                    left -= problem.minimize(left, report, min_gain=0)
        finally:
            # A start in the problem's units may be worse than the model was, and stay so.
            improved = problem is not None and problem.least < start
            overflows = improved and _overflows(model, checked)
            if overflows or not improved:
                restore()
        if overflows:
            raise cannot_hold(trained[0].dtype, "solve")
        with widened(model, trained):  # the weights as the user now holds them
            verdict, residuals = examine(), [each.residuals().detach() for each in checked]
    result = Fit(math.sqrt(mean_square(residuals)), taken + steps - left)
    result.residuals = [math.sqrt(mean_square([each])) for each in residuals]
    result.constants = [
        _constant(each, verdict.errors[index]) for each, index in zip(constants, indices, strict=True)
    ]
    result.converged = not verdict.fault
    result.reason = verdict.fault or f"The solution's error is about {verdict.error:.0e} of its spread."
    if verdict.fault:
        warnings.warn(f"solve has not converged. {verdict.fault}", ConvergenceWarning, stacklevel=4)
    return result


def _constant(constant: Tensor, errors: Tensor) -> Constant:
    if constant.numel() == 1:
        return Constant(constant.item(), errors.item())
    return Constant(constant.detach().clone(), errors.view_as(constant))


@torch.no_grad()
def _overflows(model: nn.Module, conditions: list[Condition]) -> bool:
    """Whether the trained values, or the outputs that they give, are too large for the user's dtype."""
    trained = conditions[0].trained
    with widened(model, trained):
        outputs = [model(each.points) for each in conditions]
    return not all(each.isfinite().all() for each in [*trained, *(y.to(trained[0].dtype) for y in outputs)])


def _loss(model: nn.Module, conditions: list[Condition]) -> float:
    """The loss of the weights as the user's dtype holds them."""
    with widened(model, conditions[0].trained):
        return mean_square([each.residuals() for each in conditions])


def _checked_constants(constants: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [constants] if isinstance(constants, Tensor) else list(constants)
    for k, each in enumerate(listed):
        if not (isinstance(each, Tensor) and each.is_floating_point() and each.is_leaf):
            raise TypeError(
                f"expected constants[{k}] to be a floating-point leaf tensor, such as torch.tensor(1.0), "
                f"got {each!r}"
            )
    return list(dict.fromkeys(listed))


def _checked_pair(k: int, pair: Any, model: nn.Module, device: torch.device) -> tuple[str, Tensor, Equation]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
        raise TypeError(f"expected conditions[{k}] to be a pair (points, equation), in a list of such pairs")
    points, equation = pair
    shape = points.shape if isinstance(points, Tensor) else np.shape(points)
    width = getattr(model, "in_features", shape[-1] if len(shape) > 1 else 1)
    name = f"conditions[{k}] ({getattr(equation, '__name__', type(equation).__name__)})"
    return name, as_rows(points, f"the points of conditions[{k}]", width).to(device), equation


def _require_used(constants: list[Tensor], conditions: list[Condition]) -> None:
    for k, constant in enumerate(constants):
        if not any(constant in each.reads for each in conditions):
            raise ValueError(
                f"no residual depends on constants[{k}]; an equation must read that tensor itself, not a "
                "value that was computed from it beforehand"
            )


def _reporter(progress: bool) -> Callable[[float], None]:
    counter, shown = itertools.count(), monotonic()

    def report(loss: float) -> None:
        nonlocal shown
        taken = next(counter)
        if progress and monotonic() - shown >= PROGRESS_SECONDS:
            print(f"solve: step {taken}, rmse {loss**0.5:.3g}", file=sys.stderr, flush=True)
            shown = monotonic()

    return report
