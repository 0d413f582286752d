"""One call that makes a small model satisfy an equation."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._torch import eager_only, uncompiled
from ...limits import whole_number
from ..arguments import as_rows
from ..least_squares import Fit
from ..least_squares.levenberg import Local, minimize
from ..least_squares.squared_error import MAX_PARAMETERS
from .condition import Condition, Equation
from .residuals import Residuals, in_float64

PROGRESS_SECONDS = 3.0


@torch.inference_mode(False)
@torch.enable_grad()
def solve(
    model: nn.Module,
    conditions: Iterable[tuple[Any, Equation]],
    *,
    constants: Tensor | Iterable[Tensor] = (),
    steps: int = 200,
    progress: bool = True,
) -> Fit:
    """Make a small model satisfy equations on given points, by Levenberg-Marquardt, in place.

    It minimises the mean over `conditions` of their mean squared residual, in float64 and in eval mode, and
    returns the root of that with the number of steps. On Ctrl-C the model keeps the best weights so far.

    Args:
        model: Any module from `[rows, in]`, with at most 4,096 parameters that need a gradient.
        conditions: Pairs `(points, equation)`. `equation(u, x)` gets the model's output and its input, which
            requires a gradient, and returns `[rows]` or `[rows, k]` residuals, each of its own row alone.
        constants: Tensors that the equations read, to be trained too. Start each at about its size.
        steps: The most steps to take. It ends sooner once the residuals have stopped falling.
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
    whole_number("steps", steps, 1)
    parameters: dict[str, Tensor] = {name: p for name, p in model.named_parameters() if p.requires_grad}
    unknowns = [each for each in _checked_constants(constants) if each not in set(parameters.values())]
    trained = [*parameters.values(), *unknowns]
    if not 0 < (count := sum(each.numel() for each in trained)) <= MAX_PARAMETERS:
        raise ValueError(
            f"expected 1 to {MAX_PARAMETERS:,} trained parameters for least squares, got {count:,}; "
            "use a smaller model, or freeze some layers"
        )
    device = trained[0].device
    pairs = [_checked_pair(k, pair, model, device) for k, pair in enumerate(conditions)]
    if not pairs:
        raise ValueError("expected at least one (points, equation) pair in conditions, got none")

    dtypes = [each.dtype for each in trained]
    with in_float64(model, unknowns), torch.autocast(device.type, enabled=False), eager_only():
        # Steps are damped alike in all coordinates, so a constant is measured in its starting size.
        units = [torch.ones_like(p) for p in parameters.values()] + [c.abs() + (c == 0) for c in unknowns]
        checked = [Condition(*pair, model, parameters, unknowns) for pair in pairs]
        _require_used(unknowns, checked)
        problem = Residuals(checked, trained, torch.cat([each.detach().flatten() for each in units]))
        linearize = _reporting(problem.linearize, steps) if progress else problem.linearize
        try:
            _, taken = minimize(linearize, problem.best, steps)
        finally:
            problem.write(problem.best)
        for each, dtype in zip(trained, dtypes, strict=True):  # report on the weights that the user gets
            each.detach().copy_(each.to(dtype))
        return Fit(math.sqrt(problem.measure()), taken)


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
    if constants:
        total = torch.stack([each.residuals().sum() for each in conditions]).sum()
        for k, gradient in enumerate(torch.autograd.grad(total, constants, allow_unused=True)):
            if gradient is None:
                raise ValueError(
                    f"no residual depends on constants[{k}]; an equation must read that tensor itself, not a "
                    "value that was computed from it beforehand"
                )


def _reporting(linearize: Callable[[Tensor], Local], steps: int) -> Callable[[Tensor], Local]:
    taken, shown = 0, time.monotonic()

    def reported(point: Tensor) -> Local:
        nonlocal taken, shown
        local = linearize(point)
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            print(f"solve: step {taken} of {steps}, rmse {local.value**0.5:.3g}", file=sys.stderr, flush=True)
            shown = time.monotonic()
        taken += 1
        return local

    return reported
