"""Making an optimizer fail loudly if it still holds a parameter that its model has replaced."""

from typing import Any, NoReturn

from torch import nn


class RetiredParameter(nn.Parameter):
    """Its values stay readable. Its `grad`, which every optimizer reads in each step, raises."""

    @property
    def grad(self) -> NoReturn:
        raise RuntimeError(
            "this parameter was replaced by fit_grid or refine, and training it changes nothing; "
            "make a new optimizer from model.parameters()"
        )

    @grad.setter
    def grad(self, value: Any) -> None:
        pass


def retire(parameter: nn.Parameter) -> None:
    parameter.grad = None
    parameter.__class__ = RetiredParameter
