"""Compare a changed model with its earlier outputs, and refit it to them."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .._torch import tree_leaves
from ..nn.network import Network
from ..nn.state.devices import in_float64
from ..nn.state.reparametrized import recompute_pruned
from ..training.arguments import require_finite
from ..training.output_units import parameter_units
from .probe import Conv, evaluating

POLISH_STEPS = 60
POLISH_ROWS = 2048
# Outputs below this are only the tails of curves that have vanished.
NOTHING = 1e-20
# A range counts as at least this many roundings of its values, so that 2 % of it is more than rounding.
ROUNDINGS = 256


def _leaves(output: Any) -> list[Tensor]:
    """Every floating-point tensor that a model returned."""
    leaves = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
    if not leaves:
        raise TypeError(f"expected the model to return floating-point tensors, got {type(output).__name__}")
    return [leaf for leaf in leaves if leaf.numel()]


def _flat(output: Any) -> Tensor:
    return torch.cat([_wide(leaf).flatten() for leaf in _leaves(output)])


def _half_ranges(leaf: Tensor, feature_axis: int) -> Tensor:
    """For each value, half the range of the feature that it belongs to, or its size if that is constant."""
    axes = [axis for axis in range(leaf.dim()) if leaf.dim() < 2 or axis != feature_axis % leaf.dim()]
    low, high = (end(_wide(leaf), axes, keepdim=True) for end in (torch.amin, torch.amax))
    size = high.maximum(-low).clamp(min=NOTHING)
    floor = size * min(ROUNDINGS * torch.finfo(leaf.dtype).eps, 1)
    constant = high - low <= size * torch.finfo(leaf.dtype).eps * 4 + NOTHING
    return torch.where(constant, size, (high / 2 - low / 2).maximum(floor)).expand_as(leaf)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize < 4 else tensor


class Outputs:
    """The `output` that `model` gave on `x`."""

    def __init__(self, model: nn.Module, x: Tensor, output: Any) -> None:
        self.x, self.values = x.detach(), _flat(output)
        require_finite(self.values, "the model's output on x")
        channels_first = any(isinstance(module, Conv) for module in model.modules())
        self.spreads = _flat([_half_ranges(leaf, 1 if channels_first else -1) for leaf in _leaves(output)])

    @torch.no_grad()
    def errors(self, model: nn.Module) -> Tensor:
        """The change in each value, as a share of its output's half-range."""
        with evaluating(model):
            return ((_flat(model(self.x)) - self.values) / self.spreads).abs().nan_to_num(math.inf, math.inf)

    def change(self, model: nn.Module) -> float:
        return float(self.errors(model).max())

    def _norm(self, model: nn.Module, power: int) -> float:
        return float(in_float64(self.errors(model)).norm(power))

    def _batch(self, model: nn.Module) -> tuple[Tensor, Tensor, Tensor]:
        """The worst rows and a spread of the others, or all of `x` where rows mean nothing."""
        if not isinstance(model, Network) or self.x.numel() <= POLISH_ROWS * model.in_features:
            return self.x, self.values, self.spreads
        x, values = self.x.reshape(-1, model.in_features), self.values.view(-1, model.out_features)
        worst = self.errors(model).view_as(values).amax(1).topk(POLISH_ROWS // 4).indices
        rows = torch.cat([worst, torch.linspace(0, len(x) - 1, 3 * POLISH_ROWS // 4).to(worst)])
        return x[rows], values[rows].flatten(), self.spreads.view_as(values)[rows].flatten()

    def polish(self, model: nn.Module, parameters: Iterable[Tensor], power: int) -> None:
        """Lower the `power`-norm of the errors by L-BFGS on `parameters`, or leave them as they are."""
        before, chosen = self._norm(model, power), set(parameters)
        if not chosen or not 0 < before < math.inf:
            return
        x, values, spreads = self._batch(model)
        tensors = dict(itertools.chain(model.named_parameters(), model.named_buffers()))
        state = {name: _wide(tensor.detach()) for name, tensor in tensors.items()}
        steps = {
            name: torch.zeros_like(state[name]).requires_grad_()
            for name in tensors
            if tensors[name] in chosen
        }
        # L-BFGS steps alike in all coordinates, so weights that carry an output's units are measured in them.
        units: dict[Any, Any] = (
            parameter_units(model, spreads[: model.out_features]) if isinstance(model, Network) else {}
        )
        x, unit = _wide(x).clone(), spreads * (before / len(self.values) ** (1 / power))

        def trained() -> dict[str, Tensor]:
            return {name: state[name] + step * units.get(tensors[name], 1) for name, step in steps.items()}

        optimizer = torch.optim.LBFGS(
            list(steps.values()), max_iter=POLISH_STEPS, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            errors = (_flat(torch.func.functional_call(model, state | trained(), x)) - values) / unit
            # The logarithm keeps the gradient's size, on which L-BFGS stops, as the error falls.
            value = torch.log(in_float64(errors).pow(power).mean() + 1e-12)
            value.backward()
            return value.detach()

        with evaluating(model):
            optimizer.step(loss)
        with torch.no_grad():
            saved = {name: tensors[name].clone() for name in steps}
            for name, value in trained().items():
                tensors[name].copy_(value)
            if not self._norm(model, power) < before:
                for name in saved:
                    tensors[name].copy_(saved[name])
            recompute_pruned(model)
