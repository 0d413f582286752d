"""The settings in a `state_dict()`, so that weights never land in a model that computes otherwise.

What `fit_grid`, `refine`, `fit` and the editing of edges change is adopted from the state instead.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...functions import Function, GridBasis
from ..spec import BlockSpec, FixedSpec, NetworkSpec, StageSpec

KEY = "_extra_state"

# The fields of a spec that are not stored, since they only say how a model was started or is trained.
_INCIDENTAL = ("kind", "init", "gain", "dropout")
# The settings of a grid that are adopted from a state. Its range is not stored, as its knots show that.
_OF_THE_GRID = ("grid_size", "uneven", "width")

Settings = dict[str, Any]


def _name(function: Function) -> str:
    return function.name if function.built_in else f"your {function.name}"


def _settings(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Pairs such as `("stages.0.combine", "sum")`.

    Fields at their defaults are left out, so that a state still loads after a spec gains a field.
    """
    if isinstance(value, Function):
        yield path, _name(value)
        for name, setting in value.keywords().items():
            if not (name == "grid_range" and isinstance(value, GridBasis)):
                yield f"{path}.{name}", setting
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            part = getattr(value, field.name)
            if field.name not in _INCIDENTAL and part != field.default:
                yield from _settings(part, f"{path}.{field.name}")
    elif isinstance(value, tuple):
        for k, part in enumerate(value):
            yield from _settings(part, f"{path}.{k}")
    else:
        yield path, value


def _text(spec: NetworkSpec) -> str:
    return json.dumps(dict(_settings(spec.stages, "stages")), separators=(",", ":"))


def encode(spec: NetworkSpec, device: torch.device) -> Tensor:
    """The settings as JSON with a byte in each element, which survives casting or averaging a state."""
    return torch.tensor(list(_text(spec).encode()), dtype=torch.int32, device=device)


def _adopt_function(function: Function, path: str, stored: Settings) -> Function:
    """`function` on the stored grid. Settings that the state is too old to have are added to `stored`."""
    if stored.get(path) != _name(function):
        return function
    paths = {name: key for key, _ in _settings(function, path) if (name := key[len(path) + 1 :])}
    if newer := [name for name, key in paths.items() if key not in stored]:
        then = function.restored({name: stored[key] for name, key in paths.items() if key in stored})
        values = json.loads(then.token())["settings"]
        stored.update({paths[name]: values.get(name) for name in newer})
    if not isinstance(function, GridBasis):
        return function
    own = function.settings()
    # A built-in function's `width` only sets values in its grid. In a user's class it may change the formula.
    names = [name for name in _OF_THE_GRID if name in own and (function.built_in or name != "width")]
    return function.replace(**{name: stored[paths[name]] for name in names})


def _adopt_block(block: BlockSpec, path: str, stored: Settings) -> BlockSpec:
    if (stored.get(f"{path}.in_features"), stored.get(f"{path}.nodes")) != (block.in_features, block.nodes):
        return block  # `adopted` then reports the difference
    terms = [
        dataclasses.replace(
            term, function=_adopt_function(term.function, f"{path}.terms.{k}.function", stored)
        )
        for k, term in enumerate(block.terms)
    ]
    edges = (f"{path}.fixed.{k}" for k in itertools.count())
    fixed = [
        FixedSpec(stored[f"{edge}.function"], stored[f"{edge}.source"], stored[f"{edge}.target"])
        for edge in itertools.takewhile(lambda edge: f"{edge}.function" in stored, edges)
    ]
    flags: dict[str, Any] = {name: stored.get(f"{path}.{name}", False) for name in ("mask", "input_affine")}
    return dataclasses.replace(block, terms=tuple(terms), fixed=tuple(fixed), **flags)


def _adopt_stage(stage: StageSpec, path: str, stored: Settings) -> StageSpec:
    branches = tuple(
        tuple(
            _adopt_block(block, f"{path}.branches.{k}.{depth}", stored) for depth, block in enumerate(branch)
        )
        for k, branch in enumerate(stage.branches)
    )
    affine = stored.get(f"{path}.output_affine", False)
    return dataclasses.replace(stage, branches=branches, output_affine=affine)


def adopted(state: Any, spec: NetworkSpec) -> NetworkSpec | None:
    """What `spec` must become to load the state whose `KEY` is `state`, or `None` if it can as it is."""
    own = json.loads(_text(spec))
    try:
        stored = dict(json.loads(bytes(round(code) for code in state.tolist())))
        if stored == own:
            return None
        changed = dataclasses.replace(
            spec,
            stages=tuple(_adopt_stage(stage, f"stages.{k}", stored) for k, stage in enumerate(spec.stages)),
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise RuntimeError(
            f"expected the state's {KEY!r} to hold a KAN's settings, but it is damaged"
        ) from error
    own = json.loads(_text(changed))
    differences = [
        f"{path} is {stored.get(path, 'unset')} in the state and {own.get(path, 'unset')} here"
        for path in own | stored
        if stored.get(path) != own.get(path)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise RuntimeError(
            f"the state is from a model with other settings: {'; '.join(differences[:3])}{more}. "
            "Build the model as that one was; fckan_kernels.save and load do so for a single network"
        )
    return None if changed == spec else changed
