"""What a model file holds, and the objects that are made of networks: convolutions and estimators."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._torch import uncompiled
from ..functions import Function
from ..nn import Network
from ..nn.conv import BY_AXES
from ..nn.spec import one_of

CONVOLUTIONS = {each.__name__: each for each in BY_AXES.values()}
# These classes have `to_stored()` and `from_stored(stored)`.
ESTIMATORS = ("FCKANRegressor", "FCKANClassifier")


class Stored(NamedTuple):
    """An object in parts. A network on its own is `networks[""]`."""

    settings: Mapping[str, Any]
    """Anything that JSON can hold."""
    networks: Mapping[str, Network]
    tensors: Mapping[str, Tensor] = MappingProxyType({})
    functions: Sequence[Function | type[Function]] = ()
    """The user's own functions, as given to `load`."""


def _unwrapped(model: Any) -> Any:
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    return model if uncompiled(model) is model else _unwrapped(uncompiled(model))


def _is_plain(model: Any, cls: type[nn.Module]) -> bool:
    return isinstance(model, cls) and type(model).forward is cls.forward


def take_apart(model: Any) -> tuple[str | None, Stored]:
    """The name of the class that holds the networks, or `None` for a network itself, and the parts."""
    model = _unwrapped(model)
    if _is_plain(model, Network):
        return None, Stored({}, {"": model})
    for name, cls in CONVOLUTIONS.items():
        if _is_plain(model, cls):
            if added := [key for key in model.state_dict() if not key.startswith("layers.")]:
                raise ValueError(f"the convolution has tensors that a file cannot describe: {added[0]}")
            layers = {f"layers.{group}": layer for group, layer in enumerate(model.layers)}
            return name, Stored({"geometry": model.geometry(), "training": model.training}, layers)
    for base in type(model).__mro__:
        if base.__name__ in ESTIMATORS and hasattr(model, "to_stored"):
            return base.__name__, model.to_stored()
    raise TypeError(
        f"expected a KAN or FC-KAN layer, network, preset, convolution or estimator, got "
        f"{type(model).__name__}; for a module of your own, save its state_dict(), build it again in code "
        "and call load_state_dict, which also restores moved and refined grids"
    )


def put_together(holder: str | None, stored: Stored, estimator_class: Callable[[str], Any]) -> Any:
    """The inverse of `take_apart`."""
    if holder is None:
        return stored.networks[""]
    one_of("the model's class", holder, (*CONVOLUTIONS, *ESTIMATORS))
    if holder in ESTIMATORS:
        return estimator_class(holder).from_stored(stored)
    layers = [stored.networks[f"layers.{group}"] for group in range(len(stored.networks))]
    conv = CONVOLUTIONS[holder].from_layers(layers, **stored.settings["geometry"])
    conv.training = conv.layers.training = bool(stored.settings["training"])
    return conv
