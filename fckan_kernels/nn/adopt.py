"""Giving a network the grids and edits of a state, in place, so that it can take that state's tensors."""

from typing import Any

import torch

from ..functions import GridBasis
from .nodes import Affine
from .spec import BlockSpec, NetworkSpec, TermSpec
from .state.resize import is_plain, renew, resize
from .term import Term


def _check_resizable(term: Term, shape: tuple[int, ...]) -> None:
    weight = term.owner.weight
    assert weight is not None
    if weight.shape != shape and not is_plain(weight):
        raise RuntimeError(
            f"the state has a grid of another size than this model's {term.function.name}, whose weight is "
            "sharded, pruned or parametrized and cannot be resized; load the state before wrapping the model"
        )


def _regrid(term: Term, spec: TermSpec, block: BlockSpec) -> None:
    assert term.grid is not None and isinstance(spec.function, GridBasis)
    term.spec, term.function = spec, spec.function
    term.grid.allocate(spec.function)
    if term.weight is not None and term.weight.shape != block.weight_shape(spec):
        resize(term.weight, block.weight_shape(spec))


# The new tensors have to be trainable even if the caller is in inference mode.
@torch.inference_mode(False)
@torch.no_grad()
def adopt(stages: Any, spec: NetworkSpec) -> None:
    """Change a network's `stages` to match `spec`, from `extra_state.adopted`. A refusal changes nothing."""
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
        if term.function != term_spec.function.with_base(term_spec.base_name)
    ]
    for term, term_spec, block_spec in terms:
        _check_resizable(term, block_spec.weight_shape(term_spec))
    for term, term_spec, block_spec in terms:
        _regrid(term, term_spec, block_spec)
    for block, block_spec in blocks:
        if set(block_spec.fixed) - set(block.spec.fixed):
            renew(block.terms, stages)
        block.adopt(block_spec)
    for stage, stage_spec in zip(stages, spec.stages, strict=True):
        if stage_spec.output_affine != (stage.output_affine is not None):
            affine = Affine(stage_spec.out_features, **stage.branches[0][0].factory)
            stage.output_affine = affine.train(stage.training) if stage_spec.output_affine else None
