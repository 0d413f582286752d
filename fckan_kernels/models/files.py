"""Self-describing model files: safetensors, with the spec in the header."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..functions import Function
from ..nn.network import DTYPES
from ..nn.spec import one_of
from . import network_record
from .atomic import write_atomically
from .stored import Stored, put_together, take_apart

FORMAT = "fckan_kernels"
FORMAT_VERSION = 3
HEADER_CHECKSUM, TENSORS_CHECKSUM = "header_sha256", "tensors_sha256"

FilePath = str | os.PathLike[str]


def _header_checksum(metadata: Mapping[str, str]) -> str:
    covered = {key: value for key, value in metadata.items() if key != HEADER_CHECKSUM}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _within(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def save(model: Any, path: FilePath, *, extras: Mapping[str, Any] | None = None) -> None:
    """Write a model to one file that `load` rebuilds it from. A failure leaves an earlier file whole.

    Args:
        model: A layer, network, preset or convolution, which `torch.compile` or DDP may have wrapped, or a
            fitted estimator.
        extras: Anything JSON can hold, such as class names, for `load_extras`.
    """
    holder, stored = take_apart(model)
    descriptions, tensors = {}, dict(stored.tensors)
    for place, network in stored.networks.items():
        descriptions[place], state = network_record.record(network)
        tensors |= {_within(place, name): tensor for name, tensor in state.items()}
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    if holder is None:
        header = descriptions[""]
    else:
        header = {"holder": holder, "settings": dict(stored.settings), "networks": descriptions}
    metadata = {key: json.dumps(value) for key, value in (header | {"extras": dict(extras or {})}).items()}
    metadata |= {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    metadata[TENSORS_CHECKSUM] = _tensors_checksum(tensors)
    metadata[HEADER_CHECKSUM] = _header_checksum(metadata)
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def _check_header(metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError("fk.save did not write it; fk.from_state_dict reads other libraries' weights")
    if not 1 <= (version := int(metadata["format_version"])) <= FORMAT_VERSION:
        raise ValueError(
            f"expected a format version up to {FORMAT_VERSION}, got {version}; "
            "a newer file needs a newer fckan_kernels"
        )
    if (version > 1 or HEADER_CHECKSUM in metadata) and metadata[HEADER_CHECKSUM] != _header_checksum(
        metadata
    ):
        raise ValueError("it is damaged: its header does not match its checksum")


@contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    """The file, if it is one of ours. Whatever is wrong with its contents becomes an error that names it."""
    with open(path, "rb"):  # for a missing or unreadable file, Python's error names the path
        pass
    try:
        with safetensors.safe_open(os.fspath(path), "pt") as file:
            _check_header(file.metadata() or {})
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"cannot load {path}: it is cut short or not a safetensors file ({error})"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: it is inconsistent ({error!r})") from error


def _read(file: Any, own: list[Function | type[Function]]) -> tuple[str | None, Stored]:
    metadata = file.metadata()
    # The tensors are cloned because they map the file, which may change later.
    tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if TENSORS_CHECKSUM in metadata and metadata[TENSORS_CHECKSUM] != _tensors_checksum(tensors):
        raise ValueError("it is damaged: its tensors do not match their checksum")
    if "holder" in metadata:
        holder, settings, descriptions = (
            json.loads(metadata[key]) for key in ("holder", "settings", "networks")
        )
    else:
        holder, settings = None, {}
        descriptions = {"": {key: json.loads(metadata[key]) for key in network_record.KEYS}}
    networks = {}
    for place, description in descriptions.items():
        prefix = _within(place, "")
        state = {
            name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)
        }
        networks[place] = network_record.rebuild(description, state, own)
    return holder, Stored(settings, networks, tensors, own)


def read_model(
    path: FilePath,
    estimator_class: Callable[[str], Any],
    *,
    functions: Iterable[Function | type[Function]] = (),
    device: Any = None,
    dtype: torch.dtype | None = None,
) -> Any:
    """`fckan_kernels.load`. `estimator_class` finds an estimator's class by its name."""
    one_of("dtype", dtype, (None, *DTYPES))
    own: list[Any] = [functions] if isinstance(functions, Function | type) else list(functions)
    with _opened(path) as file:
        model = put_together(*_read(file, own), estimator_class)
    if isinstance(model, nn.Module):
        return model.to(dtype=dtype).to(device=device)  # cast first: not every device takes float64
    if device is not None or dtype is not None:
        raise ValueError(f"{path} holds an estimator, for which load takes no device or dtype")
    return model


def load_extras(path: FilePath) -> dict[str, Any]:
    """The `extras` that `save` was given, without reading the model."""
    with _opened(path) as file:
        return dict(json.loads(file.metadata()["extras"]))
