"""The modules that stand in for other libraries' layers: ours, called and loaded as theirs were."""

import copy
import functools
import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...nn import Network, RationalActivation
from .origin import Origin

# The arguments with which fast-kan's versions are told to skip their LayerNorm.
WITHOUT_NORM = {"use_layernorm": False, "time_benchmark": True}
# efficient-kan's tensors, which its methods and its parents read.
_EFFICIENT_KAN_TENSORS = ("base_weight", "spline_weight", "spline_scaler", "grid")


class Calling(NamedTuple):
    """How the replaced layer's `forward` was called, and what it returned."""

    input_name: str = "x"
    defaults: tuple[tuple[str, Any], ...] = ()
    """Its further parameters, each with its default."""
    flattens: bool = False
    """Whether it merged the input's leading dimensions into one."""
    edge_values: bool = False
    """Whether it returned pykan's tuple: the output, and then each edge's input, value and spline."""
    takes_images: bool = True
    """Whether four dimensions are read as the others are. Some of KAT's versions read them channels first."""


class Replacement(nn.Module):
    """A module that also loads the states of the layer that it replaced."""

    origin: Origin
    calling: Calling

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        # PyTorch cuts the children's states from `state` after this call, so they see the new keys.
        theirs = {key: state.pop(prefix + key) for key in self.origin.shapes if prefix + key in state}
        if theirs:
            try:
                self.origin.check(theirs)
                with torch.no_grad():
                    ours = self.origin.translate(theirs)[0].state_dict()
            except ValueError as error:
                errors = arguments[-1]  # `load_state_dict` raises these whatever `strict` is
                errors.append(f"cannot load {prefix[:-1] or 'the layer'} from {self.origin.source}: {error}")
                return
            state.update({prefix + name: tensor for name, tensor in ours.items()})
        super()._load_from_state_dict(state, prefix, *arguments)

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Tensor, bool]:
        """The input of a call, and whether the call skips the norm. Other arguments must be the defaults."""
        if len(args) == 1 and not keywords:
            return args[0], False
        first, defaults = self.calling.input_name, dict(self.calling.defaults)
        names = [first, *defaults]
        given = dict(zip(names, args, strict=False)) | keywords
        if len(given) != len(args) + len(keywords) or first not in given or given.keys() - names:
            raise TypeError(f"expected the arguments {', '.join(names)}, as the replaced layer took")
        x, skips_norm = given.pop(first), False
        for name, value in given.items():
            if self.origin.source == "fast_kan" and name in WITHOUT_NORM:
                skips_norm = bool(value) == WITHOUT_NORM[name]
            elif isinstance(value, Tensor) or value != defaults[name]:
                raise ValueError(
                    f"expected {name} to be {defaults[name]!r}, the only value that a converted layer has; "
                    "to keep the old layer, name it in convert's skip"
                )
        return x, skips_norm


class ConvertedKAN(Replacement, Network):
    """A network in place of another library's layer.

    In place of efficient-kan's, it also has that layer's tensors, as views of its own, and its methods, such
    as `regularization_loss` and `update_grid`. They run that class's own code, since its copies differ in it.
    """

    shell: tuple[nn.Module, ...] = ()
    """efficient-kan's layer without its tensors, in a tuple so that it is not registered as a child."""

    def _their_tensor(self, name: str) -> Tensor:
        term = self.stages[0].branches[0][0].terms[0]
        if name == "grid":
            return term.function.knots(term.grid.read("points"))
        if name == "spline_weight":
            return term.weight.permute(2, 0, 1)
        if name == "spline_scaler":
            return term.scaler.T
        return (term.base_weight if term.spec.base else self.stages[0].branches[0][0].terms[1].weight).T

    def _run_their_method(self, name: str, *args: Any, **keywords: Any) -> Any:
        """Call a method of the replaced layer on copies of our tensors, and take over what it changes."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._run_their_method)(name, *args, **keywords)
        before = {key: self._their_tensor(key) for key in self.origin.shapes | self.origin.implied}
        layer = copy.copy(self.shell[0])
        vars(layer).update({key: tensor.contiguous().clone() for key, tensor in before.items()})
        vars(layer).update(training=self.training, _parameters={}, _buffers={})
        result = getattr(layer, name)(*args, **keywords)
        after = {key: getattr(layer, key) for key in before}
        if not all(map(torch.equal, before.values(), after.values())):
            with torch.no_grad():
                self.load_state_dict(self.origin.translate(after)[0].state_dict())
        return result

    def _is_their_tensor(self, name: str) -> bool:
        if name not in _EFFICIENT_KAN_TENSORS or not self.__dict__.get("shell"):
            return False
        return name in self.origin.shapes | self.origin.implied

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_their_tensor(name):  # the kernels would go on reading our own tensor
            raise AttributeError(f"a converted layer's {name} cannot be replaced; use load_state_dict")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        shell = self.__dict__.get("shell")
        if not shell or name.startswith("_") or name in self._modules:
            return super().__getattr__(name)
        if self._is_their_tensor(name):
            return self._their_tensor(name)
        theirs = getattr(type(shell[0]), name, None)
        if isinstance(theirs, property):
            return theirs.__get__(self)
        if name == "regularization_loss" and theirs is not None:  # it only reads, and runs in every step
            return functools.partial(theirs, self)
        if inspect.isfunction(theirs):
            return functools.partial(self._run_their_method, name)
        return shell[0]._modules[name] if name in shell[0]._modules else super().__getattr__(name)


class AdaptedKAN(ConvertedKAN):
    """A `ConvertedKAN` whose layer was not called just as a `Network` is."""

    def forward(self, *args: Any, **keywords: Any) -> Any:  # type: ignore[override]
        x, skips_norm = self._arguments(args, keywords)
        if self.calling.flattens:
            x = x.reshape(-1, self.in_features)
        y = self._without_norm(x) if skips_norm else super().forward(x)
        return (y, *self._edge_values(x)) if self.calling.edge_values else y

    def _without_norm(self, x: Tensor) -> Tensor:
        (block,) = self.blocks()
        first, *others = block.terms
        return sum((term(x, None, None, x.dtype) for term in others), first(x, None, block.bias, x.dtype))

    def _edge_values(self, x: Tensor) -> list[Tensor]:
        """Each `[batch, out, in]`. The kernels never form these, so plain PyTorch does."""
        (block,) = self.blocks()
        first = block.terms[0]
        bases = first.function.evaluate(x, first.grid.read("points")).to(x.dtype)
        splines = torch.einsum("big,igo->boi", bases, first.weight)
        values: Any = sum(term.curves(block.mask).plain(x.T) for term in block.terms)
        return [x[:, None].expand_as(splines), values.permute(1, 2, 0).to(x.dtype), splines]


class ConvertedConv(Replacement):
    """Our convolution, followed by the norms, PReLUs and dropout of torch-conv-kan's layer."""

    conv: Any
    layer_norm: nn.ModuleList
    prelus: nn.ModuleList
    dropout: nn.Module | None

    def forward(self, *args: Any, **keywords: Any) -> Tensor:
        sums = self.conv(self._arguments(args, keywords)[0]).chunk(self.conv.groups, dim=1)
        groups = []
        for group, (norm, prelu) in enumerate(zip(self.layer_norm, self.prelus, strict=True)):
            y = prelu(norm(sums[group]))
            groups.append(y if self.dropout is None else self.dropout(y))
        return groups[0] if len(groups) == 1 else torch.cat(groups, dim=1)


class ConvertedRational(Replacement, RationalActivation):  # type: ignore[misc]
    """In place of KAT's activation, which has no width: it takes any multiple of its groups."""

    def _takes(self, features: int) -> bool:
        return features > 0 and features % self.groups == 0

    def forward(self, *args: Any, **keywords: Any) -> Tensor:  # type: ignore[override]
        x = self._arguments(args, keywords)[0]
        if not self.calling.takes_images and x.dim() > 3:
            raise ValueError(
                f"expected at most 3 dimensions, got shape {list(x.shape)}: KAT's versions differ on which "
                "of four holds the features, and this one could not be run to find out"
            )
        return super().forward(x)
