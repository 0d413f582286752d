"""From a network's modules to the steps of its plan. `torch.compile` traces this code."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .._torch import is_called_plainly
from ..functions import Wavelet
from ..functions.combiners import COMBINERS
from ..nn.block import Block
from ..nn.nodes import Affine, InputAffine, LayerNorm, Products
from ..nn.stage import Stage
from ..nn.term import Term
from .term_steps import term_steps
from .watch import Source

Recipe = tuple[Callable[[Any], list[Any]], nn.Module, list[int | None]]
"""A function, the module that it makes tensors from at each call, and where those go among the plan's."""
Slot = Source | tuple[Recipe, int] | None


def _edge_weights(block: Block) -> list[Tensor | None]:
    """Each term's `weight` and `base_weight`, times the scaler, the mask and this call's dropout."""
    factor = block._edge_factor(block.terms[0].owner.weight)
    return [weight for term in block.terms for weight in term.weights(factor)]


def _learned_grid(grid: Any) -> list[Tensor]:
    return list(grid.affine())


def _transposed_mixing(stage: Any) -> list[Tensor]:
    return [stage.mixing.T]


class Lowering:
    """The steps of some stages, as `backends.steps` describes them, and where their tensors come from.

    Attributes:
        steps: The fields of each `Step`.
        sources: Where each tensor is stored, or `None` if one of `recipes` makes it.
        called: The modules whose work the steps do.
        fused: Whether kernels can run every step, and nothing has been put between the modules.
    """

    def __init__(self, stages: Any, in_features: int) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self.widths = [in_features]
        self.sources: list[Source | None] = []
        self.recipes: list[Recipe] = []
        self.called: list[nn.Module] = []
        self.fused = True
        value = 0
        for stage in stages:
            value = self._stage(stage, value)

    def _emit(
        self, kind: str, inputs: list[int], slots: list[Slot], width: int = 0, setting: Any = None
    ) -> int:
        """Append a step, and return its value. By default that is as wide as its input."""
        tensors: list[int | None] = []
        for slot in slots:
            tensors.append(None if slot is None else len(self.sources))
            if slot is None:
                continue
            if isinstance(slot[1], str):
                self.sources.append(slot)  # type: ignore[arg-type]
            else:
                slot[0][2][slot[1]] = len(self.sources)  # type: ignore[index]
                self.sources.append(None)
        self.widths.append(width or self.widths[inputs[0]])
        self.steps.append((kind, tuple(inputs), tuple(tensors), self.widths[-1], setting))
        return len(self.steps)

    def _stored(self, module: Any, *names: str) -> list[Slot]:
        slots: list[Slot] = []
        for name in names:
            owner = module._parameters if name in module._parameters else module._buffers
            if name in owner:
                slots.append(None if owner[name] is None else (owner, name))
            else:  # parametrized, pruned or a replica's
                self.fused = False
                made = self._made(lambda module, name=name: [getattr(module, name)], module, 1)  # type: ignore[misc]
                slots += [None] if module.__dict__.get(name, made) is None else made
        return slots

    def _made(self, function: Callable[[Any], list[Any]], module: nn.Module, count: int) -> list[Slot]:
        recipe: Recipe = (function, module, [None] * count)
        self.recipes.append(recipe)
        return [(recipe, k) for k in range(count)]

    def _enter(self, module: nn.Module, *classes: type) -> bool:
        """Note that the steps stand for a call of `module`. Returns whether it is one of `classes`."""
        self.called.append(module)
        self.fused = self.fused and is_called_plainly(module) and type(module) in classes
        # A parametrization or FSDP gives a module a subclass that computes the same.
        return any(isinstance(module, each) and type(module).forward is each.forward for each in classes)  # type: ignore[attr-defined]

    def _opaque(self, module: nn.Module, value: int, width: int = 0) -> int:
        self.fused = False
        return self._emit("module", [value], [], width, module)

    def _node_step(self, module: Any, value: int) -> int:
        if module is None:
            return value
        if not self._enter(module, LayerNorm, Affine, InputAffine, nn.SiLU, Products):
            return self._opaque(module, value)
        if isinstance(module, LayerNorm):
            return self._emit("norm", [value], self._stored(module, "weight", "bias"), setting=module.eps)
        if isinstance(module, Affine):
            return self._emit("affine", [value], self._stored(module, "scale", "shift"))
        if isinstance(module, Products):
            return self._emit("products", [value], [], self.widths[value] - module.count)
        return self._emit("silu", [value], [])

    def _sum(self, values: list[int], bias: Slot = None) -> int:
        return values[0] if len(values) == 1 and bias is None else self._emit("add", values, [bias])

    def _term(self, term: Any, x: int, weight: Slot, base: Slot, bias: Slot, width: int) -> int:
        function, grid = term.function, term._modules.get("grid")
        self.fused = self.fused and function.built_in
        on_grid, placement = None, [None] if grid is None else self._stored(grid, "points")
        if isinstance(function, Wavelet):
            placement = self._stored(term, "scale", "translation")
        if grid is not None and function.learn_grid:
            self._enter(grid, type(grid))
            on_grid = self._emit("affine", [x], self._made(_learned_grid, grid, 2))
        steps = term_steps(function, x, on_grid, weight, base, bias, placement)
        return self._sum(
            [self._emit(kind, [read], slots, width, setting) for kind, read, slots, setting in steps]
        )

    def _weights(self, block: Any, terms: list[Any]) -> list[Slot]:
        """Each term's `weight` and `base_weight`."""
        slots: list[Slot] = []
        altered = block._spec.dropout > 0 or block.mask is not None
        for term in terms:
            slots += self._stored(term.owner, "weight") + self._stored(term, "base_weight")
            grid = term._modules.get("grid")
            padded = grid is not None and grid._buffers["live"] is not None
            altered = altered or padded or self._stored(term, "scaler")[0] is not None
        if not altered:
            return slots
        made = self._made(_edge_weights, block, len(slots))
        return [None if slot is None else new for slot, new in zip(slots, made, strict=True)]

    def _block(self, block: Any, x: int, inputs: tuple[int, int] | None) -> tuple[int, tuple[int, int]]:
        """Its output, and its input before and after the norm, which a peer may have given as `inputs`."""
        children = block._modules
        if not (self._enter(block, Block) and all([self._enter(term, Term) for term in children["terms"]])):  # noqa: C419
            raise Unplanned
        if inputs is None:
            rescaled = self._node_step(children.get("input_affine"), x)
            owner = block._norm_owner[0] if block._norm_owner else block
            inputs = rescaled, self._node_step(owner._modules.get("norm"), rescaled)
        terms, width = list(children["terms"]), block._spec.nodes
        weights, (bias,), parts = self._weights(block, terms), self._stored(block, "bias"), []
        for k, term in enumerate(terms):
            seen = inputs[1] if term.spec.normalized else inputs[0]
            parts.append(
                self._term(term, seen, weights[2 * k], weights[2 * k + 1], None if k else bias, width)
            )
        if children.get("fixed") is not None:
            parts.append(self._opaque(children["fixed"], inputs[1] if block._spec.norm else x, width))
        y = self._sum(parts)
        for step in children["steps"].values():
            y = self._node_step(step, y)
        return y, inputs

    def _stage(self, stage: Any, x: int) -> int:
        if not self._enter(stage, Stage):
            raise Unplanned
        outputs, shared = [], None
        for branch in stage._modules["branches"]:
            y = x
            for depth, block in enumerate(branch):
                y, inputs = self._block(block, y, None if depth else shared)
                if depth == 0 and stage._one_first_norm:
                    shared = inputs
            outputs.append(y)
        (bias,), name = self._stored(stage, "bias"), stage.combine
        if name is None:
            y = self._sum(outputs, bias)
        elif not COMBINERS[name].concatenates:
            y = self._emit("combine", outputs, [*self._stored(stage, "coefficients"), bias], setting=name)
        else:
            y = self._emit("concat", outputs, [], len(outputs) * self.widths[outputs[0]])
            if COMBINERS[name].mixes:
                self._stored(stage, "mixing")
                slots = [*self._made(_transposed_mixing, stage, 1), bias]
                y = self._emit("linear", [y], slots, stage._spec.out_features)
            else:
                y = self._sum([y], bias)
        return self._node_step(stage._modules.get("output_affine"), y)

    def fill(self, tensors: list[Any]) -> list[Tensor]:
        """Put the recipes' tensors among the stored ones."""
        for function, module, places in self.recipes:
            for place, tensor in zip(places, function(module), strict=True):
                if place is not None:
                    tensors[place] = tensor
        return tensors

    def tensors(self) -> list[Tensor]:
        """The plan's tensors, as they now are."""
        return self.fill([None if source is None else source[0][source[1]] for source in self.sources])


class Unplanned(Exception):
    """A stage, block or term has been replaced by a module whose work is not known."""
