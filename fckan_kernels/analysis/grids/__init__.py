"""Moving and refining a model's grids while keeping its function."""

from .adapt import fit_grid, refine

__all__ = ["fit_grid", "refine"]
