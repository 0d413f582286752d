"""A fitted estimator as the parts of a model file, and the migration of pickles from 0.1.0."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..functions import Function
from ..functions.lookup import from_json
from ..models.pipeline import Feature, LinearPath, Scale
from ..models.stored import Stored
from ..tables.columns import Column
from ..tables.names import column_names
from .distribution import Distribution
from .intervals import Residuals
from .ranges import Ranges

# Attributes that are lists of records, and those that are a record of arrays.
LISTS: dict[str, Any] = {"columns_": Column, "features_": Feature, "scales_": Scale}
ARRAYS: dict[str, Any] = {
    "linear_": LinearPath,
    "_distribution": Distribution,
    "_ranges": Ranges,
    "_residuals": Residuals,
}
# Files from earlier releases lack these, and a classifier has no residuals.
OPTIONAL = ("_ranges", "_residuals")
FITTED = (
    *("n_features_in_", "feature_names_in_", "target_names_", "loss_curve_", "n_iter_", "alpha_"),
    *("target_offset_", "target_unit_", "_target_shape", "classes_", "_multilabel", "_label_dtype"),
    *("_log_bounds", "_never_negative", "_independent_rows"),
)


def _encoded(value: Any) -> Any:
    """`value` as JSON. A type that JSON lacks becomes a dict that names it."""
    if isinstance(value, np.ndarray):
        plain = value.astype(str) if value.dtype.kind in "MmS" else value
        return {"array": _encoded(plain.tolist()), "dtype": value.dtype.str}
    if isinstance(value, np.dtype):
        return {"dtype": value.str}
    if isinstance(value, Function):
        return {"function": value.to_json()}
    if isinstance(value, list | tuple):
        items = [_encoded(each) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"items": [[_encoded(key), _encoded(each)] for key, each in value.items()]}
    if isinstance(value, pd.Index | pd.Series | range | set):
        return _encoded(list(value))
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, torch.device):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, stored: Stored) -> Any:
    if isinstance(value, list):
        return [_decoded(each, stored) for each in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return tuple(_decoded(value["tuple"], stored))
    if "items" in value:
        return dict(_decoded(value["items"], stored))
    if "function" in value:
        return from_json(value["function"], stored.functions)
    return np.array(value["array"], value["dtype"]) if "array" in value else np.dtype(value["dtype"])


def to_stored(params: Mapping[str, Any], state: Mapping[str, Any]) -> Stored:
    """From an estimator's parameters and its `__dict__`."""
    plain = {**params, **{name: state[name] for name in FITTED if name in state}}
    settings = {name: _encoded(value) for name, value in plain.items()}
    for name in LISTS:
        settings[name] = [
            {k: _encoded(v) for k, v in dataclasses.asdict(each).items()} for each in state[name]
        ]
    tensors = {
        f"{name}.{field}": torch.tensor(np.ascontiguousarray(array))
        for name in ARRAYS
        if name in state
        for field, array in vars(state[name]).items()
    }
    return Stored(settings, {"model_": state["model_"]}, tensors)


def from_stored(stored: Stored, params: Iterable[str]) -> dict[str, Any]:
    """The `__dict__` of an estimator whose parameters have the names `params`."""
    names = [name for name in (*params, *FITTED) if name in stored.settings]
    state = {name: _decoded(stored.settings[name], stored) for name in names}
    for name, record in LISTS.items():
        fields = ({k: _decoded(v, stored) for k, v in each.items()} for each in stored.settings[name])
        state[name] = [record(**each) for each in fields]
    for name, record in ARRAYS.items():
        keys = [f"{name}.{field.name}" for field in dataclasses.fields(record)]
        if name not in OPTIONAL or keys[0] in stored.tensors:
            state[name] = record(*(stored.tensors[key].cpu().double().numpy() for key in keys))
    state["model_"] = stored.networks["model_"].cpu().double()
    return state


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled `__dict__` in today's form.

    0.1.0 read numbers only and had no linear part. The training rows that it kept become a `Distribution`.
    """
    if "_sample" not in state or "model_" not in state:
        return {name: value for name, value in state.items() if name != "_sample"}
    state = dict(state)
    sample, outputs = state.pop("_sample"), state["model_"].out_features
    names = column_names(state.get("feature_names_in_"), sample.shape[1])
    several = outputs > 1 and state.get("_multilabel", True)
    return state | {
        "columns_": [Column(name) for name in names],
        "features_": [Feature(k, fill=float(fill)) for k, fill in enumerate(np.median(sample, axis=0))],
        "linear_": LinearPath.zero(len(names), outputs),
        "target_names_": column_names(None, outputs, letter="y") if several else ["y"],
        "_distribution": Distribution.of(sample, np.arange(len(sample))),
    }
