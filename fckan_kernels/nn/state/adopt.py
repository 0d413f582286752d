"""Giving a network the grids and edits of a state, in place, so that it can take that state's tensors."""

from collections.abc import Sequence

import torch
from torch import nn

from ...functions import GridBasis
from ..nodes import Affine
from ..spec import BlockSpec, NetworkSpec, TermSpec
from ..stage import Stage
from ..term import Term


def _check(term: Term, shape: tuple[int, ...]) -> None:
    weight = term.owner.weight
    assert weight is not None
    # FSDP1 leaves plain parameters in place, but marks them.
    if weight.shape != shape and (type(weight) is not nn.Parameter or hasattr(weight, "_fsdp_flattened")):
        raise RuntimeError(
            f"the state has a grid of another size than this model's {term.function.name}, whose weight is "
            "sharded, pruned or parametrized and cannot be resized; load the state before wrapping the model"
        )


def _resize(parameter: nn.Parameter, shape: tuple[int, ...]) -> None:
    """It stays the same object, so an optimizer that was made before the load still trains it."""
    parameter.grad, values = None, parameter.new_zeros(shape)
    # Only a change of dtype has autograd forget the old shape, while an earlier graph is alive.
    parameter.data = values.new_empty(0, dtype=torch.float16 if values.itemsize > 2 else torch.float32)
    parameter.data = values


def _regrid(term: Term, spec: TermSpec, block: BlockSpec) -> None:
    assert term.grid is not None and isinstance(spec.function, GridBasis)
    term.spec, term.function = spec, spec.function
    term.grid.allocate(spec.function)
    if term.weight is not None and term.weight.shape != block.weight_shape(spec):
        _resize(term.weight, block.weight_shape(spec))


# The new tensors have to be trainable even if the caller is in inference mode.
@torch.inference_mode(False)
@torch.no_grad()
def adopt(stages: Sequence[Stage], spec: NetworkSpec) -> None:
    """Have `stages` match `spec`, which `extra_state.adopted` made of theirs. A refusal changes nothing."""
    blocks = [
        pair
        for stage, stage_spec in zip(stages, spec.stages, strict=True)
        for branch in zip(stage.branches, stage_spec.branches, strict=True)
        for pair in zip(*branch, strict=True)
    ]
    terms = [
        (term, term_spec, block_spec)
        for block, block_spec in blocks
        for term, term_spec in zip(block.terms, block_spec.terms, strict=True)
        if term.function != term_spec.function
    ]
    for term, term_spec, block_spec in terms:
        _check(term, block_spec.weight_shape(term_spec))
    for term, term_spec, block_spec in terms:
        _regrid(term, term_spec, block_spec)
    for block, block_spec in blocks:
        block.adopt(block_spec)
    for stage, stage_spec in zip(stages, spec.stages, strict=True):
        if stage_spec.output_affine != (stage.output_affine is not None):
            affine = Affine(stage_spec.out_features, **stage.branches[0][0].factory)
            stage.output_affine = affine.train(stage.training) if stage_spec.output_affine else None
