"""`edge`: reading, removing and fixing one edge of a network."""

from typing import Any

import torch
from torch import Tensor

from ..functions.elementary import elementary
from ..limits import whole_number
from ..nn.block import Block
from ..nn.network import Network
from ..nn.spec import FixedSpec
from ..nn.state.devices import on_cpu
from ..nn.state.reparametrized import recompute_pruned
from ..nn.state.resize import renew
from ..training.arguments import as_input, as_network
from ..training.output_units import spreads_of
from .edges import edge_curves, edge_values
from .elementary_fit import fit_elementary
from .probe import block_inputs


class Edge:
    """One edge of a model, from `edge`. It follows the model through training and changes of its grids."""

    def __init__(self, model: Network, block: Block, source: int, target: int) -> None:
        self._model, self._block, self.source, self.target = model, block, source, target

    def __call__(self, t: Any) -> Tensor:
        """The whole curve, base term included, at the input values `t` of any shape. It has gradients.

        After a LayerNorm, `t` is the normalised input.
        """
        factory = self._block.factory
        t = torch.as_tensor(
            t, device=factory["device"], dtype=torch.promote_types(factory["dtype"], torch.float32)
        )
        recompute_pruned(self._model)
        points = t.reshape(-1, 1)
        return (
            edge_curves(self._block, points, [self.source], [self.target]).reshape(t.shape)
            if t.numel()
            else t
        )

    def _fixed_index(self) -> int | None:
        return None if self._block.fixed is None else self._block.fixed.index(self.source, self.target)

    @property
    def function(self) -> str | None:
        """The name of the function that the edge is fixed to, if it is."""
        fixed, index = self._block.fixed, self._fixed_index()
        return None if fixed is None or index is None else fixed.specs[index].function

    @property
    def coefficients(self) -> tuple[float, ...] | None:
        """`(a, b, c, d)` of `a · function(b · t + c) + d`, if the edge is fixed."""
        fixed, index = self._block.fixed, self._fixed_index()
        return None if fixed is None or index is None else tuple(fixed.coefficients()[index].tolist())

    @property
    def removed(self) -> bool:
        return not self._block.live_edges()[self.source, self.target]

    def remove(self) -> None:
        """Make the edge 0, in place. It stays so through training."""
        self._block.remove_edges([(self.source, self.target)])

    def restore(self) -> None:
        """Undo `remove` or `fix`: the edge is its free curve again."""
        self.remove()
        assert self._block.mask is not None
        self._block.mask.detach()[self.source, self.target] = 1

    @torch.inference_mode(False)
    @torch.no_grad()
    def fix(self, function: str, x: Any) -> float:
        """Make the edge `a · function(b · t + c) + d`, in place, fitted to its curve on `model(x)`.

        Only the four numbers train from then on. They are a new parameter, so an earlier optimizer raises.

        Args:
            function: A name such as `"sin"`, `"exp"`, `"log"` or `"square"`, or a power such as `"x^-1.5"`.

        Returns:
            The root mean square change of the curve on `x`, as a share of its standard deviation.
        """
        chosen, block, ends = elementary(function), self._block, ([self.source], [self.target])
        rows = block_inputs(self._model, as_input(self._model, x))[block]
        t = on_cpu(block.edge_inputs(rows)[:, self.source])
        curve = on_cpu(edge_values(block, rows, *ends))
        if not curve.isfinite().all():
            raise ValueError("expected the edge's curve to be finite on x, got NaN or inf")
        coefficients = fit_elementary(chosen, t, curve[:, 0])
        block.fix_edge(FixedSpec(chosen.name, self.source, self.target), coefficients, t)
        renew(block.terms, self._model)
        change = on_cpu(edge_values(block, rows, *ends)) - curve
        return float(change.square().mean().sqrt() / spreads_of(curve))

    def __repr__(self) -> str:
        state = "removed" if self.removed else " + ".join(term.function.name for term in self._block.terms)
        if self.coefficients is not None:
            a, b, c, d = self.coefficients
            state = f"{a:.4g} * {self.function}({b:.4g} * t + {c:.4g}) + {d:.4g}".replace("+ -", "- ")
        return f"Edge({self.source} -> {self.target}: {state})"


def edge(model: Network, layer: int, source: int, target: int, branch: int = 0) -> Edge:
    """The edge from input `source` to node `target` of a layer, to read, remove or fix. All count from 0.

    A layer's product nodes come after its sums, and each has two targets, one for each factor.

    Example:
        >>> from fckan_kernels import KAN
        >>> model, x = KAN([2, 3, 1]), torch.rand(100, 2)
        >>> edge(model, 0, 1, 2).remove()
        >>> edge(model, 0, 1, 2)([0.0, 0.5]).abs().tolist()
        [0.0, 0.0]
        >>> _ = edge(model, 1, 0, 0).fix("sin", x)
    """
    model = as_network(model, "edge")
    layers = [
        [each[depth] for each in stage.branches if depth < len(each)]
        for stage in model.stages
        for depth in range(max(map(len, stage.branches)))
    ]
    blocks = layers[whole_number("layer", layer, 0, len(layers) - 1)]
    block = blocks[whole_number("branch", branch, 0, len(blocks) - 1)]
    source = whole_number("source", source, 0, block.in_features - 1)
    return Edge(model, block, source, whole_number("target", target, 0, block.spec.nodes - 1))
