"""One network as a description and tensors, and back."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from ..functions import Function
from ..nn import Network
from ..nn.grid import Grid
from ..nn.network import DTYPES
from ..nn.spec import NetworkSpec, from_json, to_json
from ..nn.state import extra_state
from ..nn.state.precision import BITS
from .fingerprints import check_fingerprints, fingerprints

KEYS = ("spec", "dtypes", "frozen", "fingerprints", "training")


def _tensors(network: Network) -> dict[str, Tensor]:
    """The network's state without the exact copy of the knots, which is only needed where a state is cast."""
    return {name: tensor for name, tensor in network.state_dict().items() if not name.endswith(f".{BITS}")}


def _skeleton(spec: NetworkSpec, tensors: Mapping[str, Tensor]) -> Network:
    """The network without storage, once it is known to have tensors of just these names and shapes."""
    network = Network.from_spec(spec, device="meta")
    expected = _tensors(network)
    for names, fault in ((expected.keys() - tensors, "missing"), (tensors.keys() - expected, "unknown")):
        if names:
            raise ValueError(f"{fault} tensors {', '.join(sorted(names)[:5])}")
    for name, like in expected.items():
        found = tensors[name]
        if name != extra_state.KEY and found.shape != like.shape:  # `load_state_dict` checks the extra state.
            raise ValueError(f"expected {name} of shape {list(like.shape)}, got {list(found.shape)}")
        if found.dtype not in (DTYPES if like.is_floating_point() else [like.dtype]):
            raise ValueError(f"expected {name} of a dtype such as {like.dtype}, got {found.dtype}")
    return network


def _settings(network: Network) -> Iterator[Any]:
    """What the modules' steps depend on, apart from the values of their tensors."""
    yield from (stage.combine for stage in network.stages)
    for block in network.blocks():
        yield [(term.function, term.base_weight is None) for term in block.terms]
        modules = [each for each in (block.used_norm(), *block.steps.values()) if each is not None]
        yield [getattr(each, "eps", None) if each.state_dict() else type(each) for each in modules]


def check_unaltered(network: Network, problem: str) -> None:
    """Raise if a network that is built from `network.spec` would take other steps than `network` does."""
    if list(_settings(network)) != list(_settings(Network.from_spec(network.spec, device="meta"))):
        raise ValueError(f"{problem}: a step, norm, function, base term or combiner was changed by hand")


def record(network: Network) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What `rebuild` needs: a JSON-able value for each of `KEYS`, and the tensors."""
    spec, tensors = network.spec, _tensors(network)
    for name, tensor in tensors.items():
        if tensor.is_meta or hasattr(tensor, "placements"):
            raise ValueError(
                f"expected a model that holds all its values, but {name} is on the meta device or sharded; "
                "load its full state_dict() into a plain model and save that"
            )
    problem = "the model was altered in a way that a file cannot describe"
    try:
        _skeleton(spec, tensors)
    except ValueError as error:
        raise ValueError(f"{problem}: {error}") from None
    check_unaltered(network, problem)
    description = {
        "spec": to_json(spec),
        "dtypes": {name: str(tensor.dtype) for name, tensor in tensors.items()},
        "frozen": [name for name, parameter in network.named_parameters() if not parameter.requires_grad],
        "fingerprints": fingerprints(network),
        "training": network.training,
    }
    return description, tensors


def _check_grids(network: Network) -> None:
    for name, grid in network.named_modules():
        if isinstance(grid, Grid):
            ascending = not getattr(grid.function, "uneven", False) or bool((grid.points.diff() >= 0).all())
            if not (ascending and grid.points.isfinite().all()):
                raise ValueError(f"expected {name} to hold finite points in ascending order")


def rebuild(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor], own: Iterable[Function | type[Function]]
) -> Network:
    """The network, which takes over `tensors`. `own` are the user's functions."""
    spec = from_json(description["spec"], own)
    network = _skeleton(spec, tensors)
    check_fingerprints(description["fingerprints"], own)
    for name, tensor in tensors.items():
        if str(tensor.dtype) != description["dtypes"][name]:
            raise ValueError(f"expected {name} of dtype {description['dtypes'][name]}, got {tensor.dtype}")
    if extra_state.adopted(tensors[extra_state.KEY], spec) is not None:
        raise ValueError(f"its {extra_state.KEY} and its spec disagree")
    network.load_state_dict(tensors, assign=True)
    _check_grids(network)
    for name in description["frozen"]:
        network.get_parameter(name).requires_grad_(False)
    return network.train(description["training"])
