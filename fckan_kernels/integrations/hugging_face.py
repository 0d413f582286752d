"""What `from_pretrained` of `transformers` needs of a module that it does not know.

`from_pretrained` builds the model, lists the model's tensors, and takes only those from the checkpoint. A
listed tensor that the checkpoint lacks gets raw memory, which is initialised only in the classes that
`transformers` knows. So our modules must apply their stored settings, which may add tensors, before the list
is made, and must initialise themselves.
"""

import copy
import functools
import itertools
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

# PyTorch's key for what `get_extra_state` returns.
SETTINGS = "_extra_state"
# The attribute that `transformers` sets on each tensor that the checkpoint has, and then on each module.
INITIALIZED = "_is_hf_initialized"
# Our attribute on a module that `from_pretrained` has built and is about to load.
LOADING = "_in_from_pretrained"


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(itertools.chain(module.named_parameters(), module.named_buffers()))


class Pretrainable(nn.Module):
    """A module that `from_pretrained` can load. It initialises any tensors that the checkpoint lacks."""

    def __init__(self) -> None:
        super().__init__()
        if (library := sys.modules.get("transformers.modeling_utils")) is not None:
            _wrap_loading(getattr(library, "PreTrainedModel", None))

    def reset_parameters(self) -> None:
        vars(self).pop(SETTINGS, None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == INITIALIZED and value and INITIALIZED not in vars(self):
            self._initialize_missing()
        super().__setattr__(name, value)

    @torch.no_grad()
    def _initialize_missing(self) -> None:
        tensors = _tensors(self)
        loaded = {name for name, each in tensors.items() if getattr(each, INITIALIZED, False)}
        # Settings that the checkpoint lacks get raw memory too, as a plain attribute.
        marks = [vars(self).pop(name) for name in (LOADING, SETTINGS) if name in vars(self)]
        if not (loaded or marks):
            return  # nothing is being loaded: a model is being built, perhaps around a trained layer
        # A tensor that is still on `meta` is yet to be loaded, or stays on a disk.
        if missing := [name for name, each in tensors.items() if name not in loaded and not each.is_meta]:
            fresh = copy.deepcopy(self)
            fresh.reset_parameters()
            values = _tensors(fresh)
            for name in missing:
                tensors[name].copy_(values[name])
        # `FullPrecision.restore` undoes a checkpoint's rounding of the knots to half precision.
        exact: list[Any] = [module for module in self.modules() if hasattr(module, "EXACT")]
        for module in exact:
            module.restore()


def _stored_settings(state: Mapping[str, Any] | None, files: list[str] | None) -> Iterator[tuple[str, Any]]:
    """The checkpoint's entries that end in `SETTINGS`. No other tensor is read from its files."""
    if state is not None:
        yield from ((key, value) for key, value in state.items() if key.endswith(SETTINGS))
        return
    for file in files or ():
        if str(file).endswith(".safetensors"):
            with safe_open(file, "pt") as opened:
                keys = opened.keys()
                yield from ((key, opened.get_tensor(key)) for key in keys if key.endswith(SETTINGS))
        else:
            mapped = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
            yield from _stored_settings(mapped, None)


def _load(
    original: Callable[..., Any], model: Any, state_dict: Any, checkpoint_files: Any, *rest: Any, **named: Any
) -> Any:
    """Give our modules in `model` the settings that the checkpoint holds for them, then call `original`."""
    ours = {name: module for name, module in model.named_modules() if isinstance(module, Pretrainable)}
    # The base model's prefix may be on the checkpoint's keys but not on this model's, or the reverse.
    prefix = f"{model.base_model_prefix}."
    stored = dict(_stored_settings(state_dict, checkpoint_files)) if ours else {}
    for name, module in ours.items():
        key = f"{name}.{SETTINGS}"
        if found := [each for each in (key, prefix + key, key.removeprefix(prefix)) if each in stored]:
            module.set_extra_state(stored[found[0]])
        # `load_adapter` also gets here, with a model that is already loaded.
        if any(each.is_meta for each in module.parameters()):
            vars(module)[LOADING] = True
    listed = {name: set(_tensors(module)) for name, module in ours.items()}
    result = original(model, state_dict, checkpoint_files, *rest, **named)
    for name, module in ours.items():
        if dropped := sorted(set(_tensors(module)) - listed[name]):
            raise RuntimeError(
                f"from_pretrained left out {name}.{dropped[0]}, because the checkpoint has that layer under "
                "another name; build the model from its config, and give load_state_dict the renamed state"
            )
    return result


@functools.cache
def _wrap_loading(base: Any) -> None:
    """Put `_load` around the step of `from_pretrained` that reads the checkpoint, which has no hook."""
    step = vars(base).get("_load_pretrained_model") if base else None
    if isinstance(step, classmethod):  # transformers 4
        base._load_pretrained_model = classmethod(
            lambda cls, *a, **k: _load(step.__get__(None, cls), *a, **k)
        )
    elif isinstance(step, staticmethod):
        base._load_pretrained_model = staticmethod(functools.partial(_load, step.__func__))
