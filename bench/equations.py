"""`fk.solve` on two equations, a KAN beside an MLP of its size: `python -m bench.equations [--quick]`.

Both get the same points, residuals and optimiser. The MLP then has as many seconds as the KAN took.
"""

import argparse
import functools
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import fckan_kernels as fk

VISCOSITY = 0.01 / math.pi


class Stage(NamedTuple):
    conditions: list[tuple[Tensor, Any]]
    steps: int
    grid_size: int | None = None
    """To refine a KAN to first."""


class Problem(NamedTuple):
    kan: Callable[[], nn.Module]
    mlp_widths: list[int]
    stages: list[Stage]
    test_points: Tensor
    exact: Callable[[Tensor], Tensor]
    target: float
    seconds: float


def gradient(values: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(values.sum(), x, create_graph=True)[0]


def lattice(*axes: tuple[float, float, int]) -> Tensor:
    return torch.cartesian_prod(*(torch.linspace(*axis) for axis in axes))


def poisson() -> Problem:
    def exact(x: Tensor) -> Tensor:
        return torch.sin(math.pi * x).prod(1)

    def equation(u: Tensor, x: Tensor) -> Tensor:
        slopes = gradient(u, x)
        return sum(gradient(slopes[:, k], x)[:, k] for k in range(2)) / (2 * math.pi**2) + exact(x)

    inside, fine, test = (lattice(*[(-1, 1, side)] * 2) for side in (24, 40, 101))
    stages = [Stage([(inside, equation), (fine[fine.abs().amax(1) == 1], lambda u, x: u)], 50)]
    kan = functools.partial(fk.KAN, [2, 6, 1], grid_size=10, spline_order=7)
    return Problem(kan, [2, 16, 16, 1], stages, test, exact, 1e-5, 30)


def burgers_exact(points: Tensor) -> Tensor:
    """The Cole-Hopf solution from u(x, 0) = -sin πx, by Gauss-Hermite quadrature."""
    nodes, weights = map(torch.tensor, np.polynomial.hermite.hermgauss(150))
    starts = points[:, :1] - (4 * VISCOSITY * points[:, 1:]).sqrt() * nodes
    shares = (weights.log() - torch.cos(math.pi * starts) / (2 * math.pi * VISCOSITY)).softmax(1)
    return -(shares * torch.sin(math.pi * starts)).sum(1)


def burgers() -> Problem:
    """A shock forms at x = 0, so the points crowd there, and the viscosity is lowered in stages."""
    inside = torch.quasirandom.SobolEngine(2, scramble=True, seed=0).draw(2500)
    inside[:, 0] = torch.sinh(4 * (2 * inside[:, 0] - 1)) / math.sinh(4)
    edge = torch.cat([lattice((-1, 1, 100), (0, 0, 1)), lattice((-1, 1, 2), (0, 1, 30))])

    def stage(viscosity: float, steps: int, grid_size: int | None = None) -> Stage:
        def equation(u: Tensor, x: Tensor) -> Tensor:
            u_x, u_t = gradient(u, x).unbind(1)
            return (u_t + u[:, 0] * u_x - viscosity * gradient(u_x, x)[:, 0]) / 10

        start = (edge, lambda u, x: u[:, 0] + torch.sin(math.pi * x[:, 0]))
        return Stage([(inside, equation), start], steps, grid_size)

    stages = [stage(0.05, 25), stage(0.02, 25), stage(0.01, 40), stage(0.006, 40, 10), stage(VISCOSITY, 120)]
    kan = functools.partial(fk.KAN, [2, 5, 5, 1], grid_size=5, spline_order=5)
    test = lattice((-1, 1, 256), (0, 1, 100))
    return Problem(kan, [2, 16, 16, 16, 1], stages, test, burgers_exact, 1e-2, 300)


def mlp(widths: list[int]) -> nn.Module:
    layers = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def run(model: nn.Module, stages: Iterator[Stage], seconds: float = math.inf) -> tuple[int, float]:
    """The steps taken, and their seconds. No stage starts after `seconds`."""
    start, steps = time.perf_counter(), 0
    for stage in itertools.takewhile(lambda _: time.perf_counter() - start < seconds, stages):
        if stage.grid_size and isinstance(model, fk.KAN):
            fk.refine(model, torch.cat([points for points, _ in stage.conditions]), stage.grid_size)
        steps += fk.solve(model, stage.conditions, steps=stage.steps, progress=False).steps
    return steps, time.perf_counter() - start


def report(name: str, problem: Problem, model: nn.Module, steps: int, seconds: float) -> None:
    expected = problem.exact(problem.test_points.double())
    error = (model(problem.test_points).detach()[:, 0] - expected).norm() / expected.norm()
    verdict = "met" if error <= problem.target and seconds <= problem.seconds else "missed"
    print(
        f"| {name} | {sum(each.numel() for each in model.parameters())} | {steps} | {seconds:.1f} "
        f"| {error:.1e} | {problem.target:.0e} in {problem.seconds:.0f} s: {verdict} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only Poisson's equation")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fk.training.ConvergenceWarning)  # an early stage need not converge
    print("| Equation and model | Parameters | Steps | Seconds | Relative L2 error | Target |")
    print("| --- " * 6 + "|")
    for build in (poisson,) if arguments.quick else (poisson, burgers):
        problem, name = build(), build.__name__.title()
        torch.manual_seed(arguments.seed)
        kan, rival = problem.kan(), mlp(problem.mlp_widths)
        steps, seconds = run(kan, iter(problem.stages))
        report(f"{name}, KAN", problem, kan, steps, seconds)
        more = itertools.repeat(problem.stages[-1]._replace(steps=20))
        report(f"{name}, MLP", problem, rival, *run(rival, itertools.chain(problem.stages, more), seconds))


if __name__ == "__main__":
    main()
