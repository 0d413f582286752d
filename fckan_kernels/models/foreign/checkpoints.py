"""From another library's weights to one of our networks."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from ...nn import Network
from ...nn.spec import NetworkSpec, one_of
from .parts import Tensors
from .sources import SOURCES
from .state import State


def _check_options(source: str, options: Mapping[str, Any]) -> None:
    signature = inspect.getfullargspec(SOURCES[source][0])
    if unknown := sorted(options.keys() - signature.kwonlyargs):
        takes = ", ".join([*signature.kwonlyargs, "device", "dtype"])
        raise TypeError(
            f"expected options of {source} ({takes}), got {', '.join(unknown)}; "
            "widths, grids and orders are read from the state"
        )
    given = options.keys() | (signature.kwonlydefaults or {})
    if missing := [name for name in signature.kwonlyargs if name not in given]:
        raise TypeError(f"a state of {source} does not reveal {' and '.join(missing)}; pass by keyword")


def _hint(state: Mapping[str, Any], source: str) -> str:
    for name, (_, mark) in SOURCES.items():
        if any(str(key).endswith(mark) for key in state):
            return "" if name == source else f"; it looks like a state of {name}"
    return ""


@torch.no_grad()
def filled(spec: NetworkSpec, tensors: Tensors, device: Any, dtype: torch.dtype) -> Network:
    """The network of `spec`, with copies of the `tensors` of its one stage."""
    network = Network.from_spec(spec, device="meta", dtype=dtype).to_empty(device=device)
    (stage,) = network.stages
    own = stage.state_dict()
    shapes = {name: tensor.shape for name, tensor in own.items()}
    tensors = {name: tensor.to(own[name].dtype) for name, tensor in tensors.items()}  # MPS takes no float64
    # One row of centres is repeated for every input. Reshaping gives a one-curve basis's weight its curve
    # axis.
    stage.load_state_dict(
        {
            name: tensor.expand(shapes[name]) if name.endswith("points") else tensor.reshape(shapes[name])
            for name, tensor in tensors.items()
        }
    )
    return network


def from_state_dict(
    state: Mapping[str, Any],
    source: str,
    *,
    device: Any = None,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Network:
    """The model, in eval mode, that computes what another library's model of this `state_dict()` does.

    Widths, depth, grids and orders are read from the state, which may be that of a single layer.

    Args:
        source: `fc_kan`, `bsrbf_kan`, `fast_kan`, `faster_kan`, `efficient_kan`, `mlp`, `wav_kan`, `pykan`
            or `cheby_kan`.
        device, dtype: Default: those of the state.
        options: What a state cannot reveal. `fc_kan` needs `functions` and `combine`, and `wav_kan` needs
            `wavelet`. pykan needs `mult_arity` if a layer has several multiplication nodes, and `funs_name`
            if it has symbolic edges. `base_activation`, `denominator`, `cuda_version`, `base_fun` and
            `symbolic_enabled` have those libraries' defaults.

    Raises:
        ValueError: A key is missing or unknown, or the model has a feature that we cannot represent.

    Example:
        >>> state = {"cheby_coeffs": torch.randn(3, 2, 5), "arange": torch.arange(5)}  # a ChebyKANLayer's
        >>> from_state_dict(state, "cheby_kan")
        KAN(3 -> 2: chebyshev(degree=4))
    """
    one_of("source", source, SOURCES)
    if not isinstance(state, Mapping):
        raise TypeError(f"expected a state_dict(), got {type(state).__name__}")
    _check_options(source, options)
    try:
        theirs = State(state)
        with torch.no_grad():
            spec, tensors = SOURCES[source][0](theirs, **options)
        theirs.check_all_read()
    except ValueError as error:
        raise ValueError(f"cannot convert this state from {source}: {error}{_hint(state, source)}") from None
    found = theirs.factory()
    return filled(
        spec, tensors, found["device"] if device is None else device, dtype or found["dtype"]
    ).eval()
