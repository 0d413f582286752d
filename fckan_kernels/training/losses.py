"""Recognising the PyTorch losses that the native kernels have."""

import functools
from typing import Any, NamedTuple

from torch import nn
from torch.nn import functional

from .._torch import runs_only


class KnownLoss(NamedTuple):
    """`name` is one of the kernels' losses, and `setting` is Huber's delta or the label smoothing."""

    name: str
    setting: float = 0.0
    scale: float = 1.0


# For each function: its module, its name in the kernels, and the keyword that they take, with its default.
_LOSSES: dict[Any, tuple[type[nn.Module], str, str, float]] = {
    functional.mse_loss: (nn.MSELoss, "squared", "", 0.0),
    functional.l1_loss: (nn.L1Loss, "absolute", "", 0.0),
    functional.huber_loss: (nn.HuberLoss, "huber", "delta", 1.0),
    functional.smooth_l1_loss: (nn.SmoothL1Loss, "huber", "beta", 1.0),
    functional.binary_cross_entropy_with_logits: (nn.BCEWithLogitsLoss, "binary_cross_entropy", "", 0.0),
    functional.cross_entropy: (nn.CrossEntropyLoss, "cross_entropy", "label_smoothing", 0.0),
}
_FUNCTION_OF = {module: function for function, (module, *_) in _LOSSES.items()}


def _as_call(loss: Any) -> tuple[Any, dict[str, Any]]:
    """The function that `loss` calls, and the keywords that it passes."""
    if type(loss) is functools.partial and not loss.args:
        return loss.func, dict(loss.keywords)
    if type(loss) in _FUNCTION_OF and runs_only(loss, type(loss).forward):
        names = ("reduction", "weight", "pos_weight", "ignore_index", "delta", "beta", "label_smoothing")
        return _FUNCTION_OF[type(loss)], {name: getattr(loss, name, None) for name in names}
    return loss, {}


def known_loss(loss: Any, weighted: bool) -> KnownLoss | None:
    """`loss` for the kernels, or `None`. A loss of `weighted` rows has to give a value for each row."""
    function, keywords = _as_call(loss)
    found = next((entry for known, entry in _LOSSES.items() if known is function), None)
    if found is None:
        return None
    _, name, keyword, default = found
    setting, reduction = keywords.pop(keyword, default), keywords.pop("reduction", "mean")
    if keywords.get("ignore_index") == -100:  # the default, which no valid label equals
        del keywords["ignore_index"]
    if any(value is not None for value in keywords.values()) or not isinstance(setting, int | float):
        return None
    if reduction != "none" and (weighted or reduction != "mean"):
        return None
    if not (setting > 0 if name == "huber" else 0 <= setting <= 1):
        return None
    return KnownLoss(name, setting, 1 / setting if keyword == "beta" else 1.0)
