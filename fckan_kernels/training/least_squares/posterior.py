"""Standard errors from the curvature of a loss at its minimum (Laplace's approximation)."""

import torch
from torch import Tensor


def covariance_root(precision: Tensor) -> Tensor:
    """A lower triangular `root` such that `rootᵀ root` is the inverse of `precision`.

    The diagonal is raised by just enough to outweigh rounding. A direction that nothing decides therefore
    gets a huge variance, where a pseudo-inverse would give it none.
    """
    diagonal = precision.diagonal().clamp(min=1e-200)
    for jitter in (1e-14, 1e-12, 1e-10, 1e-7, 1e-3):
        raised = precision.clone()
        raised.diagonal().copy_(diagonal * (1 + jitter))
        factor, failed = torch.linalg.cholesky_ex(raised)
        if not failed:
            break
    return torch.linalg.solve_triangular(factor, torch.eye(len(factor)).to(factor), upper=False)


def standard_errors(derivatives: Tensor, root: Tensor) -> Tensor:
    """Of the quantities that have these `derivatives` (`[..., parameters]`), from `covariance_root`."""
    return (derivatives @ root.T).norm(dim=-1)
