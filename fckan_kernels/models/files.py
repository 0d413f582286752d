"""Self-describing model files: safetensors, with the spec in the header."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .._torch import uncompiled
from ..functions import Function
from ..nn import Network, extra_state
from ..nn.grid import Grid
from ..nn.network import DTYPES
from ..nn.spec import NetworkSpec, from_json, one_of, to_json
from .atomic import write_atomically
from .fingerprints import check_fingerprints, fingerprints

FORMAT = "fckan_kernels"
FORMAT_VERSION = 1

FilePath = str | os.PathLike[str]


def _unwrapped(model: nn.Module) -> Network:
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    if uncompiled(model) is not model:
        return _unwrapped(uncompiled(model))
    if not isinstance(model, Network) or type(model).forward is not Network.forward:
        raise TypeError(
            f"expected a KAN or FC-KAN layer, network or preset, got {type(model).__name__}; for a "
            "convolution or a module of your own, save its state_dict() and build it again in code"
        )
    return model


def _skeleton(spec: NetworkSpec, shapes: Mapping[str, Iterable[int]]) -> Network:
    """The network without storage, once its tensors are known to have just these names and shapes."""
    network = Network.from_spec(spec, device="meta")
    expected = network.state_dict()
    for names, fault in ((expected.keys() - shapes, "missing"), (shapes.keys() - expected, "unknown")):
        if names:
            raise ValueError(f"{fault} tensors {', '.join(sorted(names)[:5])}")
    for name, tensor in expected.items():
        if name != extra_state.KEY and list(shapes[name]) != list(
            tensor.shape
        ):  # load_state_dict checks that
            raise ValueError(f"expected {name} of shape {list(tensor.shape)}, got {list(shapes[name])}")
    return network


def save(model: nn.Module, path: FilePath, *, extras: Mapping[str, Any] | None = None) -> None:
    """Write a model to one file that `load` rebuilds it from. A failure leaves an earlier file whole.

    Args:
        model: A layer, network or preset, which `torch.compile` or DDP may have wrapped.
        extras: Anything JSON can hold, such as class names, for `load_extras`.
    """
    network = _unwrapped(model)
    spec, state = network.spec, network.state_dict()
    for name, tensor in state.items():
        if tensor.is_meta or hasattr(tensor, "placements"):
            raise ValueError(
                f"expected a model that holds all its values, but {name} is on the meta device or sharded; "
                "load its full state_dict() into a plain model and save that"
            )
    try:
        _skeleton(spec, {name: tensor.shape for name, tensor in state.items()})
    except ValueError as error:
        raise ValueError(f"the model was altered in a way that a file cannot describe: {error}") from None
    description = {
        "spec": to_json(spec),
        "dtypes": {name: str(tensor.dtype) for name, tensor in state.items()},
        "frozen": [name for name, parameter in network.named_parameters() if not parameter.requires_grad],
        "fingerprints": fingerprints(network),
        "training": network.training,
        "extras": dict(extras or {}),
    }
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    metadata |= {key: json.dumps(value) for key, value in description.items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


@contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    """The file, if it is one of ours. Whatever is wrong with its contents becomes an error that names it."""
    with open(path, "rb"):  # Python's errors name the file
        pass
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(
                    "fk.save did not write it; fk.from_state_dict reads other libraries' weights"
                )
            if not 1 <= (version := int(metadata["format_version"])) <= FORMAT_VERSION:
                raise ValueError(
                    f"expected a format version up to {FORMAT_VERSION}, got {version}; "
                    "a newer file needs a newer fckan_kernels"
                )
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"cannot load {path}: it is cut short or not a safetensors file ({error})"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: it is inconsistent ({error!r})") from error


def _read(file: Any, name: str, dtype: str, like: Tensor) -> Tensor:
    tensor = file.get_tensor(name)
    if str(tensor.dtype) != dtype or tensor.dtype not in (
        DTYPES if like.is_floating_point() else [like.dtype]
    ):
        raise ValueError(f"expected {name} of dtype {dtype}, got {tensor.dtype}")
    return tensor.clone()  # it maps the file, which may change


def _check_grids(network: Network) -> None:
    for name, grid in network.named_modules():
        if isinstance(grid, Grid):
            ascending = not getattr(grid.function, "uneven", False) or bool((grid.points.diff() >= 0).all())
            if not (ascending and grid.points.isfinite().all()):
                raise ValueError(f"expected {name} to hold finite points in ascending order")


def load(
    path: FilePath,
    *,
    functions: Iterable[Function | type[Function]] = (),
    device: Any = None,
    dtype: torch.dtype | None = None,
) -> Network:
    """The model that `save` wrote: its class, values, frozen parameters and training mode.

    Args:
        functions: Your own functions, or their classes, if the model uses any; they are matched by name.
        device: Where to put the model. Default: the CPU.
        dtype: Default: the dtype that it was saved in.

    Raises:
        ValueError: The file is cut short, foreign, newer than this version or inconsistent.
    """
    one_of("dtype", dtype, (None, *DTYPES))
    own: list[Any] = [functions] if isinstance(functions, Function | type) else list(functions)
    with _opened(path) as file:
        metadata, keys = file.metadata(), ("spec", "dtypes", "frozen", "fingerprints", "training")
        stored = {key: json.loads(metadata[key]) for key in keys}
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        network = _skeleton(from_json(stored["spec"], own), shapes)
        check_fingerprints(network, stored["fingerprints"])
        empty = network.state_dict()
        state = {name: _read(file, name, stored["dtypes"][name], like) for name, like in empty.items()}
        network.load_state_dict(state, assign=True)
        _check_grids(network)
        for name in stored["frozen"]:
            network.get_parameter(name).requires_grad_(False)
        network.train(stored["training"])
    return network.to(device=device, dtype=dtype)


def load_extras(path: FilePath) -> dict[str, Any]:
    """The `extras` that `save` was given, without reading the model."""
    with _opened(path) as file:
        return dict(json.loads(file.metadata()["extras"]))
