"""The least time that a workload's arithmetic takes at the matrix-product rate of the same race."""

import itertools

import torch

from fckan_kernels.functions import Basis, LocalBasis, resolve

from .measure import matrix_product_rates
from .workloads import Workload, both_passes

# The multiplications and multiply-adds of one `dog` edge, forward and backward, counted in csrc/.
DOG_OPERATIONS = 24


def floor_seconds(workload: Workload, seconds: dict[str, float]) -> float | None:
    """`None` where no count is known. A contraction counts only its three products over live coefficients."""
    if workload.run is not both_passes or workload.function is None:
        return None
    function = resolve(workload.function)
    if isinstance(function, Basis):
        live = function.spline_order + 1 if isinstance(function, LocalBasis) else function.coefficients
        per_edge = 3 * (live + workload.base)
    elif function.name == "dog":
        per_edge = DOG_OPERATIONS
    else:
        return None
    edges = sum(i * o for i, o in itertools.pairwise(workload.widths))
    rate = max(matrix_product_rates(seconds).values()) / (2 if workload.dtype is torch.float64 else 1)
    return 2 * per_edge * workload.batch * edges / rate
