"""`torch.optim.AdamW`'s update, without the regrouping at each step that doubles a small model's cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import fused_adamw
from ..nn.weight_decay import decayed_parameters
from ..ops.backend import backend_name, load

# Moments below this are set to 0. They cannot move a weight, and are 170 steps away from being denormal.
NEGLIGIBLE_MOMENT = 1e-30
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# A parameter's state: its number of steps, and the running means of its gradient and of its square.
PARTS = ("counts", "means", "squares")


def _laid_out_as(grad: Tensor, parameter: Tensor) -> Tensor:
    """`grad` with the strides of `parameter`, since PyTorch's kernel ignores strides."""
    return grad if grad.stride() == parameter.stride() else torch.empty_like(parameter).copy_(grad)


def _layout(module: nn.Module, found: list[Any]) -> list[Any]:
    """Append what the moments depend on to `found`. Walking `module.parameters()` takes 3 times as long."""
    for each in module._parameters.values():
        if each is not None:
            found.append((id(each), each.requires_grad, each.shape, each.dtype))
    for child in module._modules.values():
        if child is not None:
            _layout(child, found)
    return found


class AdamW:
    """Trains the parameters of `model`, and decays those that `param_groups` would, unless `decay_all`.

    Each parameter counts its own steps, so one whose first gradient comes late starts as any other.
    `parameters`, `decays`, `counts`, `means` and `squares` have one entry for each parameter that is
    trainable, or was before: a frozen one keeps its moments, as it does in `torch.optim`.
    """

    def __init__(self, model: nn.Module, weight_decay: float, decay_all: bool = False) -> None:
        self.model, self.weight_decay, self._decay_all = model, weight_decay, decay_all
        self._backend = backend_name("cpu")
        self._restart({})

    def follow_model(self) -> None:
        """Catch up with the model. A parameter that is new, unfrozen or resized starts without moments."""
        if _layout(self.model, []) != self._layout:
            states = zip(self.parameters, self.counts, self.means, self.squares, strict=True)
            self._restart({each: state for each, *state in states if each.shape == state[1].shape})

    @torch.no_grad()
    def _restart(self, states: Mapping[Tensor, Sequence[Tensor]]) -> None:
        """Make new moments, filled from the `PARTS` in `states` for the parameters that it has."""
        everything = list(self.model.parameters())
        if not any(each.requires_grad for each in everything):
            raise ValueError("expected a model with trainable parameters, got none")
        self.parameters = [each for each in everything if each.requires_grad or each in states]
        decayed = (
            set(everything) if self._decay_all or not self.weight_decay else decayed_parameters(self.model)
        )
        self.decays = [self.weight_decay if each in decayed else 0.0 for each in self.parameters]
        self.counts = self.parameters[0].new_zeros(len(self.parameters), dtype=torch.float32)
        self.means = [torch.zeros_like(each) for each in self.parameters]
        self.squares = [torch.zeros_like(each) for each in self.parameters]
        for each, *state in zip(self.parameters, self.counts, self.means, self.squares, strict=True):
            for part, values in zip(state, states.get(each, ()), strict=False):
                part.copy_(values)
        plain = all(each.is_cpu and type(each) is nn.Parameter for each in self.parameters)
        self.is_native = plain and self._backend == "native"
        self._distinct_decays = set(self.decays)
        self._through_torch: set[int] = set()
        self._layout = _layout(self.model, [])

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the state, under keys such as `means.<the parameter's name>`."""
        self.follow_model()
        names = {each: name for name, each in self.model.named_parameters()}
        return {
            f"{part}.{names[each]}": values.clone()
            for part in PARTS
            for each, values in zip(self.parameters, getattr(self, part), strict=True)
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take a state of the model as it now is. Any other raises `ValueError` and changes nothing."""
        parameters = dict(self.model.named_parameters())
        if "counts" in state:
            state = _with_names(state, [name for name, each in parameters.items() if each.requires_grad])
        names = {key.partition(".")[2] for key in state}
        expected = {
            f"{part}.{name}": () if part == "counts" else parameters[name].shape
            for part in PARTS
            for name in names & parameters.keys()
        }
        shapes = {key: values.shape for key, values in state.items()}
        if different := sorted(key for key in shapes | expected if shapes.get(key) != expected.get(key)):
            raise ValueError(
                f"expected the state of a trainer of the same model, but {different[0]} differs; "
                "load the model's state first"
            )
        self._restart({parameters[name]: [state[f"{part}.{name}"] for part in PARTS] for name in names})

    def step(self, learning_rate: float | Tensor, more: Sequence[Tensor | None] = ()) -> None:
        """Update the parameters that have gradients, and clear those. `more` has gradients to add to them."""
        grads = list(more) or [None] * len(self.parameters)
        for k, parameter in enumerate(self.parameters):
            if (grad := parameter.grad) is not None:
                other, parameter.grad = grads[k], None
                grads[k] = grad if other is None else grad + other
        if self.is_native:
            left, settings = [], (BETA1, BETA2, EPSILON)
            for decay in self._distinct_decays:
                some = grads
                if len(self._distinct_decays) > 1:
                    some = [
                        grad if own == decay else None for grad, own in zip(grads, self.decays, strict=True)
                    ]
                state = self.parameters, some, self.means, self.squares, self.counts
                left += load("native").adamw(*state, learning_rate, decay, *settings)
        else:
            left = [k for k, grad in enumerate(grads) if grad is not None]
        if left:
            self._step_in_torch(left, grads, learning_rate)

    @torch.no_grad()
    def _step_in_torch(self, chosen: list[int], grads: list[Any], learning_rate: float | Tensor) -> None:
        self._through_torch.update(chosen)
        if len(chosen) == len(self.parameters):
            self.counts += 1
        groups: dict[tuple[torch.dtype, float], list[tuple[Tensor, ...]]] = {}
        scattered = []
        for k in chosen:
            parameter, count = self.parameters[k], self.counts[k]
            if len(chosen) < len(self.parameters):
                count += 1
            # A view with gaps in its memory is updated through a copy.
            dense = parameter if parameter.stride() == self.means[k].stride() else parameter.clone()
            scattered += [] if dense is parameter else [(parameter, dense)]
            entry = dense, _laid_out_as(grads[k], dense), self.means[k], self.squares[k], count
            groups.setdefault((parameter.dtype, self.decays[k]), []).append(entry)
        settings = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "amsgrad": False, "maximize": False}
        for (_, decay), group in groups.items():
            *state, counts = map(list, zip(*group, strict=True))
            fused_adamw(*state, [], counts, lr=learning_rate, weight_decay=decay, **settings)
        for parameter, dense in scattered:
            parameter.copy_(dense)

    def drop_negligible_moments(self) -> None:
        """Zero the tiny moments of coefficients that get no gradient, before they become slow denormals.

        The native kernel does so itself.
        """
        for k in self._through_torch:
            for moment in (self.means[k], self.squares[k]):
                torch.hardshrink(moment, NEGLIGIBLE_MOMENT, out=moment)


def _with_names(state: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
    """A state of release 0.2.0, which numbered the trainable parameters, under the keys of today."""
    if state["counts"].shape != (len(names),):
        raise ValueError("expected the state of a trainer of the same model, with the same parameters frozen")
    keys = {f"{part}.{k}": f"{part}.{name}" for part in PARTS for k, name in enumerate(names)}
    numbered = {f"counts.{k}": count for k, count in enumerate(state["counts"])} | dict(state)
    return {keys.get(key, key): values for key, values in numbered.items() if key != "counts"}
