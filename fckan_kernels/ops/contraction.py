"""The contraction's front end."""

from torch import Tensor

from ..backends import reference
from ..functions import Basis


def contract(
    x: Tensor,
    weight: Tensor | None,
    base_weight: Tensor | None,
    bias: Tensor | None,
    grid: Tensor | None,
    function: Basis,
    dtype,
) -> Tensor:
    return reference.contraction.forward(x, None, weight, base_weight, bias, grid, function, 0, dtype)
