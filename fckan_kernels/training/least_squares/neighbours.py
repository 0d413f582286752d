"""Which rows are nearest to each other."""

import torch
from torch import Tensor


def nearest_rows(places: Tensor, count: int) -> Tensor:
    """`[rows, count]`: the indices of the other rows that are nearest to each, the nearest first."""
    from scipy.spatial import KDTree  # importing the package should not load SciPy

    points = places.detach().cpu().numpy()
    found = torch.from_numpy(KDTree(points).query(points, range(1, count + 2))[1])
    is_own = found == torch.arange(len(found), device="cpu")[:, None]  # among equal rows it may come anywhere
    return found.gather(1, is_own.byte().argsort(dim=1, stable=True))[:, :count].to(places.device)
