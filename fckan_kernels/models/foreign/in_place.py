"""`convert`: finding other libraries' layers inside a model, and putting ours in their places."""

import collections
import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..._torch import CALL_HOOK_FIELDS, PLAIN, call_hooks, has_gradient_hooks, has_state_hooks, runs_only
from ...integrations.accelerate import is_fsdp
from .assemble import Assembled, assemble
from .live import Kind, kept_children, kind_of, origins
from .optimizers import note_successor
from .probe import held, verify

_OURS = __name__.partition(".")[0]


def _within(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_under(path: str, parents: Iterable[str]) -> bool:
    return any(path == parent or path.startswith(_within(parent, "")) for parent in parents)


def _dropped_modules(layer: nn.Module, kind: Kind) -> Iterator[tuple[str, nn.Module]]:
    """`layer`, and the modules inside it that its replacement will not have."""
    kept = kept_children(layer, kind.source)
    return ((name, module) for name, module in layer.named_modules() if not _is_under(name, kept))


def _check_plain(layer: nn.Module, kind: Kind) -> None:
    """Raise if something is attached to `layer` that its replacement would lose."""
    for name, module in _dropped_modules(layer, kind):
        owner = f"its {name}" if name else "it"
        if isinstance(module, torch.jit.ScriptModule) or not runs_only(module, type(module).forward, False):
            raise ValueError(f"{owner} is compiled, scripted or wrapped; convert the model first")
        if has_state_hooks(module) or (name and any(call_hooks(module))):
            raise ValueError(f"{owner} has a hook that would be lost; convert the model first")
        for key, parameter in module.named_parameters(name, recurse=False):
            if key.endswith("_orig") or "parametrizations." in key:
                raise ValueError(f"its {key} is pruned or parametrized; convert the model first")
            if type(parameter) not in PLAIN or has_gradient_hooks(parameter):
                raise ValueError(f"its {key} is sharded or quantized, or has a hook; convert the model first")


def _check_tensors(layer: nn.Module, new: Assembled) -> None:
    for name, key in new.keys.items():
        ours, theirs = new.module.get_parameter(name), layer.get_parameter(key)
        if (ours.dtype, ours.device) != (theirs.dtype, theirs.device):
            raise ValueError("its parameters differ in dtype or device, and ours have one of each")


class _Conversion:
    """The replacements for one model, all made before the first is installed."""

    def __init__(self, model: nn.Module, skip: list[str]) -> None:
        self.model = model
        self.paths: dict[nn.Module, list[str]] = collections.defaultdict(list)
        for path, module in model.named_modules(remove_duplicate=False):
            self.paths[module].append(path)
        if unknown := set(skip).difference(*self.paths.values()):
            raise ValueError(f"expected skip to name modules of the model, got {min(unknown)!r}")
        self.skipped = {module for path in skip for module in model.get_submodule(path).modules()}
        self.new: dict[nn.Module, Assembled] = {}
        self.kinds: dict[nn.Module, Kind] = {}
        self.notes: dict[nn.Module, str] = {}
        self.left: dict[nn.Module, str] = {}
        self._visit(model)
        # Leaving one layer can strand another that shares a weight with it.
        while stranded := self._held_elsewhere() | self._shared_elsewhere():
            self.left |= stranded
            self.new = {layer: new for layer, new in self.new.items() if layer not in stranded}

    def _visit(self, module: nn.Module) -> bool:
        """Convert the layers in `module`, and return whether it is or holds a KAN layer of any library."""
        ours = any(base.__module__.startswith(f"{_OURS}.") for base in type(module).__mro__)
        if ours or module in self.skipped or module in self.kinds or module in self.left:
            return True
        if (kind := kind_of(module)) is not None:
            self.kinds[module] = kind
            try:
                self._replace(module, kind)
            except ValueError as error:
                self.left[module] = str(error)
            except Exception as error:  # a changed copy can fail in any way
                self.left[module] = f"reading it as {kind.source}'s raised {type(error).__name__}: {error}"
            if kind.whole or module in self.new:
                return True
        inside = [self._visit(child) for child in module.children()]
        # The name serves only to tell the user of a layer that they may have expected to be converted.
        if not (kind or any(inside)) and "KAN" in type(module).__name__ and list(module.parameters()):
            self.left[module] = "its tensors are those of no library that convert knows"
        return any(inside) or module in self.left

    def _replace(self, layer: nn.Module, kind: Kind) -> None:
        _check_plain(layer, kind)
        if any(path.rpartition(".")[2] == "_orig_mod" for path in self.paths[layer]):
            raise ValueError("it is compiled; convert the model first")
        origin, calling, self.notes[layer] = verify(layer, origins(layer, kind))
        new = assemble(layer, origin, calling)
        _check_tensors(layer, new)
        self.new[layer] = new._replace(tensors={}, leaves={})

    def _held_elsewhere(self) -> dict[nn.Module, str]:
        """The layers that a module would still reach through a plain attribute, such as a list."""
        owners: dict[int, nn.Module] = {}
        dropped = set()
        for layer, new in self.new.items():
            for _, module in _dropped_modules(layer, self.kinds[layer]):
                dropped.add(module)
                owners |= {id(module): layer} if module is layer or list(module.parameters()) else {}
            owners |= {id(layer.get_parameter(key)): layer for key in new.keys.values()}
        found = {}
        for module, (path, *_) in self.paths.items():
            for name, value in vars(module).items() if module not in dropped else ():
                for each in held(value) if name not in ("_modules", "_parameters") else ():
                    owner = owners.get(id(each.__self__ if inspect.ismethod(each) else each))
                    if owner is not None:
                        found[owner] = (
                            f"{_within(path, name)} refers to it, and would go on using the old one"
                        )
        return found

    def _shared_elsewhere(self) -> dict[nn.Module, str]:
        """The layers with a tensor that is also used in a way that the replacements cannot share."""
        roles: dict[str, Any] = {}  # for the path of each converted parameter, what it becomes
        for layer, new in self.new.items():
            for path in self.paths[layer]:
                for key in set(new.keys.values()):
                    names = [name for name, theirs in new.keys.items() if theirs == key]
                    shapes = [(name, new.module.get_parameter(name).shape) for name in names]
                    roles[_within(path, key)] = self.kinds[layer].source, key, shapes
        places: dict[Tensor, list[str]] = collections.defaultdict(list)
        for named in (self.model.named_parameters, self.model.named_buffers):
            for path, tensor in named(remove_duplicate=False):
                places[tensor].append(path)
        found = {}
        for layer, new in self.new.items():
            for key in new.keys.values():
                role = roles[_within(self.paths[layer][0], key)]
                if others := [path for path in places[layer.get_parameter(key)] if roles.get(path) != role]:
                    found[layer] = f"its {key} is tied to {others[0]}, which would no longer follow it"
            for key, tensor in layer.named_buffers():
                moves = key in new.module.origin.shapes and key.endswith("running_mean")
                if moves and len(places[tensor]) > len(self.paths[layer]):
                    found[layer] = "it shares its BatchNorm, whose statistics would no longer be shared"
        return found

    def install(self) -> nn.Module:
        successors: dict[tuple[Tensor, str], nn.Parameter] = {}
        for layer, new in self.new.items():
            for name, key in new.keys.items():
                old, (owner, _, attribute) = layer.get_parameter(key), name.rpartition(".")
                parameter = successors.setdefault((old, name), new.module.get_parameter(name))
                setattr(new.module.get_submodule(owner), attribute, parameter)
                note_successor(old, parameter)
            # The very same dicts, so that a hook's handle can still remove it.
            vars(new.module).update({name: vars(layer)[name] for name in CALL_HOOK_FIELDS})
        for parent in self.paths:
            for name, child in parent._modules.items():
                if child in self.new:
                    parent._modules[name] = self.new[child].module
        return self.new[self.model].module if self.model in self.new else self.model

    def report(self, entries: dict[nn.Module, str]) -> str:
        """A line for each class and text, with the paths of the layers that have them."""
        lines = collections.defaultdict(list)
        for layer, text in entries.items():
            lines[type(layer).__name__, text].append(self.paths[layer][0] or "the model")
        return "".join(f"\n  {', '.join(paths)} ({name}): {text}" for (name, text), paths in lines.items())


def _layers(count: int) -> str:
    return f"{count} layer{'s' * (count != 1)}"


def convert(model: nn.Module, *, skip: Iterable[str] = (), verbose: bool = True) -> nn.Module:
    """Replace other libraries' KAN layers inside `model` by ours, with the same outputs and gradients.

    The model is changed in place and returned; if it is itself such a layer, its replacement is returned. A
    layer is known by its tensors, and is replaced only if it agrees with ours on a probe. One that is left
    gets a warning with the reason. Checkpoints from before still load. Make the optimizer afterwards.

    Args:
        skip: Modules to leave as they are, with all inside them, named as in `model.named_modules()`.
        verbose: Print what was replaced.

    Example:
        >>> convert(nn.Linear(3, 2))
        convert replaced 0 layers
        Linear(in_features=3, out_features=2, bias=True)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a module, got {type(model).__name__}; from_state_dict takes a state")
    if any(
        is_fsdp(each) or isinstance(each, nn.parallel.DistributedDataParallel) for each in model.modules()
    ):
        raise TypeError("DDP and FSDP would keep the old parameters; convert the model before wrapping it")
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        found = _Conversion(model, [skip] if isinstance(skip, str) else list(skip))
    if found.left:  # before any change, in case warnings are errors
        warnings.warn(f"convert left {_layers(len(found.left))}{found.report(found.left)}", stacklevel=2)
    if verbose:
        notes = {layer: [found.kinds[layer].source, found.notes[layer]] for layer in found.new}
        lines = found.report({layer: "; ".join(filter(None, parts)) for layer, parts in notes.items()})
        print(f"convert replaced {_layers(len(found.new))}{lines}")
    return found.install()
