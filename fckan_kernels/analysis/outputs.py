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

# The most L-BFGS iterations that `polish` takes, and the most rows that it trains a network on.
POLISH_STEPS = 60
POLISH_ROWS = 2048
# An output that stays below this size counts as a constant 0: it is only the far tail of some curves.
NEGLIGIBLE = 1e-20
# An output's half-range counts as at least this many rounding errors of its values, so that a change of 2 %
# of it is more than rounding.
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
    """For each value, half the range of its feature, or the feature's size if that is constant."""
    axes = [axis for axis in range(leaf.dim()) if leaf.dim() < 2 or axis != feature_axis % leaf.dim()]
    low, high = (end(_wide(leaf), axes, keepdim=True) for end in (torch.amin, torch.amax))
    size = high.maximum(-low).clamp(min=NEGLIGIBLE)
    floor = size * min(ROUNDINGS * torch.finfo(leaf.dtype).eps, 1)
    constant = high - low <= size * torch.finfo(leaf.dtype).eps * 4 + NEGLIGIBLE
    return torch.where(constant, size, (high / 2 - low / 2).maximum(floor)).expand_as(leaf)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize < 4 else tensor


class Outputs:
    """The `output` that `model` gave on `x`, kept so that a changed model can be compared with it."""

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
        """The inputs, outputs and half-ranges to train on: the worst rows, and an even sample of all rows.

        All of `x` is used if it is small, or if the model is no `Network` and so may not treat rows
        separately.
        """
        if not isinstance(model, Network) or self.x.numel() <= POLISH_ROWS * model.in_features:
            return self.x, self.values, self.spreads
        x, values = self.x.reshape(-1, model.in_features), self.values.view(-1, model.out_features)
        worst = self.errors(model).view_as(values).amax(1).topk(POLISH_ROWS // 4).indices
        rows = torch.cat([worst, torch.linspace(0, len(x) - 1, 3 * POLISH_ROWS // 4).to(worst)])
        return x[rows], values[rows].flatten(), self.spreads.view_as(values)[rows].flatten()

    def polish(self, model: nn.Module, parameters: Iterable[Tensor], power: int) -> None:
        """Lower the `power`-norm of the errors by L-BFGS on `parameters`, and undo that if it fails."""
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
        # L-BFGS starts with one step size for all coordinates, so the steps of weights that carry an output's
        # units are measured in those units.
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
            # L-BFGS stops when the gradient is small. The logarithm keeps it from shrinking as the error
            # falls.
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
