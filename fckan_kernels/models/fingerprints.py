"""A file cannot hold a user's formula, so it holds a few of the formula's values to check it against."""

import json
from collections.abc import Iterable

import torch

from ..functions import Basis, Function, GridBasis, Wavelet
from ..functions.lookup import from_json
from ..nn import Network


def _values(function: Function) -> list[float]:
    x, grid = torch.tensor([[-1.3], [-0.41], [0.13], [0.77], [1.9]], dtype=torch.float32, device="cpu"), None
    if isinstance(function, Wavelet):
        return function.formula(x).flatten().tolist()
    assert isinstance(function, Basis)
    if isinstance(function, GridBasis):
        function = function.for_hidden_inputs()
        grid = function.initial_grid(1).float()
    return function.evaluate(x, grid).flatten().tolist()


def _agree(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    return torch.tensor(first).allclose(torch.tensor(second), rtol=1e-4, atol=1e-5, equal_nan=True)


def fingerprints(network: Network) -> dict[str, list[float]]:
    """The values of each of the user's own functions, by its name and settings."""
    found: dict[str, list[float]] = {}
    for function in (term.function for block in network.blocks() for term in block.terms):
        if not function.built_in:
            values = _values(function)
            if not _agree(values, found.setdefault(function.token(), values)):
                raise ValueError(
                    f"the model has two different functions that are both {function!r}; "
                    "give them different names, or arguments that JSON can hold"
                )
    return found


def check_fingerprints(stored: dict[str, list[float]], own: Iterable[Function | type[Function]]) -> None:
    for token, values in stored.items():
        function = from_json(json.loads(token), own)
        if not _agree(_values(function), values):
            raise ValueError(
                f"your function {function.name} gives other values than when the model was saved"
            )
