"""Which backend serves a call."""

import functools
import importlib
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._torch import MISSING, constant_when_compiled

BACKENDS = ("native", "triton", "reference")


def _checked(name: str, source: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"expected {source} to be one of {', '.join(BACKENDS)}, got {name!r}")
    return name


class _Choice(threading.local):
    def __init__(self) -> None:
        self.forced = os.environ.get("FCKAN_BACKEND") or None


choice = _Choice()


@functools.cache
def load(name: str) -> Any:
    """The backend's package. Raises `RuntimeError` with the reason if it is not installed."""
    if MISSING and name != "reference":
        raise RuntimeError(f"the {name} backend is not available: this PyTorch has no {MISSING[0]}")
    try:
        return importlib.import_module(f"fckan_kernels.backends.{name}")
    except ImportError as error:
        raise RuntimeError(f"the {name} backend is not available: {error}") from error


def _check_runs(name: str, device_type: str) -> None:
    """Raise `RuntimeError` with the reason if the backend is not installed, or this GPU cannot run it."""
    package = load(name)
    if name == "triton" and device_type == "cuda" and (obstacle := package.obstacle()):
        raise RuntimeError(f"the {name} backend is not available: {obstacle}")


@functools.cache
def _choose(forced: str | None, device_type: str) -> str:
    if forced is not None:
        devices = getattr(load(_checked(forced, "FCKAN_BACKEND")), "DEVICE_TYPES", (device_type,))
        if device_type not in (*devices, "meta"):
            raise RuntimeError(
                f"the {forced} backend expected a tensor on {' or '.join(devices)}, got {device_type}"
            )
        _check_runs(forced, device_type)
        return "reference" if device_type == "meta" else forced
    name = {"cpu": "native", "cuda": "triton"}.get(device_type, "reference")
    try:
        _check_runs(name, device_type)
    except RuntimeError as error:
        warnings.warn(f"{error}; using the slower reference backend", stacklevel=2)
        return "reference"
    return name


@functools.cache
def resolve(forced: str | None, device_type: str) -> Any:
    """The package that serves a device, when `forced` is the backend asked for."""
    return load(_choose(forced, device_type))


@constant_when_compiled
def uses_reference(forced: str | None, device_type: str) -> bool:
    return _choose(forced, device_type) == "reference"


def backend_name(device_type: str) -> str:
    """The backend that this thread's calls use on a `"cpu"`, `"cuda"` or other device."""
    return _choose(choice.forced, device_type)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force `"native"`, `"triton"` or `"reference"` in this thread. One that cannot run is an error.

    A backward pass uses the backend of its forward pass, wherever it is called.
    """
    load(_checked(name, "the backend"))
    previous, choice.forced = choice.forced, name
    try:
        # On a GPU, checkpointing would otherwise recompute in another thread, and so on another backend.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        choice.forced = previous
