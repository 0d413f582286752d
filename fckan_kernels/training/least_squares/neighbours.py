"""Telling noise from misfit: neighbouring rows share a misfit, and do not share noise."""

import torch
from scipy.spatial import KDTree
from torch import Tensor

# Neighbours share only a part of a misfit, so their correlation is multiplied by this.
GAIN = 3.0


def nearest_rows(places: Tensor, count: int) -> Tensor:
    """`[rows, count]`: the indices of the other rows that are nearest to each, the nearest first."""
    points = places.detach().cpu().numpy()
    found = torch.from_numpy(KDTree(points).query(points, range(1, count + 2))[1])
    is_own = found == torch.arange(len(found), device="cpu")[:, None]  # among equal rows it may come anywhere
    return found.gather(1, is_own.byte().argsort(dim=1, stable=True))[:, :count].to(places.device)


def misfit_share(places: Tensor, residuals: Tensor, doubt: float) -> Tensor:
    """The share of each column of `residuals` that is misfit, less `doubt` times what chance would give."""
    if len(places) < 2:
        return torch.ones_like(residuals[0])
    products = residuals * residuals[nearest_rows(places, 1)[:, 0]]
    correlation = (products.sum(0) / residuals.square().sum(0)).nan_to_num(0)
    return (GAIN * (correlation - doubt / len(places) ** 0.5)).clamp(0, 1)
