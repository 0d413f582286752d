"""Timing and memory, measured the same way for every contender."""

import ctypes
import functools
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

Step = Callable[[], object]

BURST_SECONDS = 0.03


def _seconds(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return (time.perf_counter() - start) / calls


def race(steps: dict[str, Step], rounds: int = 11) -> dict[str, float]:
    """Each step's median seconds. They take turns in short bursts, so that noise hits them all alike."""
    calls = {}
    for name, step in steps.items():
        step()
        calls[name] = max(1, round(BURST_SECONDS / min(_seconds(step, 1) for _ in range(min(3, rounds)))))
    times: dict[str, list[float]] = {name: [] for name in steps}
    order = random.Random(0)
    for _ in range(rounds):
        # Shuffled, because one that frees gigabytes slows whichever comes next.
        for name, step in order.sample(list(steps.items()), len(steps)):
            if rounds > 1:
                step()  # the first call after another contender finds cold caches and sleeping threads
            times[name].append(_seconds(step, calls[name]))
    return {name: statistics.median(found) for name, found in times.items()}


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def peak_bytes(step: Step) -> int | None:
    """How far one warm step raises the process's resident memory. Linux only."""
    if sys.platform != "linux":
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    kept = step()
    peak = _status_bytes("VmHWM")
    del kept
    return max(0, peak - before)


def saved_bytes(model: torch.nn.Module, x: torch.Tensor) -> int:
    """What a forward pass saves for the backward pass, the model's own tensors aside."""
    storages = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x.detach().requires_grad_())
    own = {tensor.untyped_storage().data_ptr() for tensor in (*model.parameters(), *model.buffers())}
    return sum(size for address, size in storages.items() if address not in own)


PRODUCT_SIZE = 1024


@functools.cache
def matrix_products() -> dict[str, Step]:
    """A large float32 product, through `torch.mm` and through oneDNN."""
    a, b = torch.randn(2, PRODUCT_SIZE, PRODUCT_SIZE)
    steps: dict[str, Step] = {"torch.mm": lambda: a @ b}
    if torch.backends.mkldnn.is_available():
        left, right = a.to_mkldnn(), b.to_mkldnn()
        steps["oneDNN"] = lambda: torch.nn.functional.linear(left, right)
    return steps


def matrix_product_rates(seconds: dict[str, float] | None = None) -> dict[str, float]:
    """Operations a second, from the `seconds` of a race that `matrix_products` took part in."""
    seconds = seconds or race(matrix_products())
    return {name: 2 * PRODUCT_SIZE**3 / seconds[name] for name in matrix_products()}
