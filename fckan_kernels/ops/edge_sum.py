"""The edge sum's front end."""

from torch import Tensor

from ..backends import reference
from ..functions import Wavelet


def edge_sum(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    translation: Tensor,
    bias: Tensor | None,
    function: Wavelet,
    dtype,
) -> Tensor:
    return reference.edge_sum.forward(x, weight, scale, translation, bias, function, dtype)
