"""The combiner's front end."""

from torch import Tensor

from ..backends import reference


def combine(branches: list[Tensor], coefficients: Tensor | None, bias: Tensor | None, name: str) -> Tensor:
    return reference.combine.forward(branches, coefficients, bias, name)
