"""`load`. It stands above `models`, since a file may also hold an estimator."""

from collections.abc import Iterable
from typing import Any

import torch

from .functions import Function
from .models.files import FilePath, read_model


def _estimator_class(name: str) -> Any:
    from . import estimators  # scikit-learn loads only for a file that needs it

    return getattr(estimators, name)


def load(
    path: FilePath,
    *,
    functions: Iterable[Function | type[Function]] = (),
    device: Any = None,
    dtype: torch.dtype | None = None,
) -> Any:
    """The model or estimator that `save` wrote: its class, values, frozen parameters and training mode.

    Args:
        functions: Your own functions, or their classes, if the model uses any; they are matched by name.
        device: Where to put a model. Default: the CPU.
        dtype: Default: the dtype that it was saved in.

    Raises:
        ValueError: The file is cut short, damaged, foreign, newer than this version or inconsistent.
    """
    return read_model(path, _estimator_class, functions=functions, device=device, dtype=dtype)
