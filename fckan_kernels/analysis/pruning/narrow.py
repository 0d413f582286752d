"""A copy of a network with only some of its hidden nodes."""

import dataclasses
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...nn.block import Block
from ...nn.network import Network
from ...nn.spec import BlockSpec, FixedSpec, StageSpec
from ...nn.stage import Stage
from ...nn.state.devices import in_float64
from ...nn.state.reparametrized import copy_features, copy_part


class Kept(NamedTuple):
    """The indices of the inputs and the outputs that a block or a stage keeps."""

    inputs: Tensor
    outputs: Tensor
    unused: tuple[int, ...] = ()
    """Inputs of the network that keep their columns, but lose their edges."""


Choice = dict[Block | Stage, Kept]


def _sums_of(block: Block, outputs: Tensor) -> Tensor:
    """The sums that make `outputs`: one for a sum node, two for a product."""
    plain = block.out_features - block.spec.products
    pairs = 2 * outputs[outputs >= plain, None] - plain + torch.arange(2, device=outputs.device)
    return torch.cat([outputs[outputs < plain], pairs.flatten()])


def _kept_fixed(block: Block, inputs: Tensor, sums: Tensor) -> dict[FixedSpec, int]:
    """The fixed edges between `inputs` and `sums`, numbered anew, each with its index in `block.fixed`."""
    sources, targets = ({old: new for new, old in enumerate(kept.tolist())} for kept in (inputs, sums))
    return {
        FixedSpec(edge.function, sources[edge.source], targets[edge.target]): index
        for index, edge in enumerate(block.spec.fixed)
        if edge.source in sources and edge.target in targets
    }


def loses_inputs(block: Block, kept: Kept) -> bool:
    return len(kept.inputs) < block.in_features or bool(kept.unused)


def _block_spec(block: Block, kept: Kept, own_norm: bool) -> BlockSpec:
    spec, sums = block.spec, _sums_of(block, kept.outputs)
    return dataclasses.replace(
        spec,
        in_features=len(kept.inputs),
        nodes=len(sums),
        products=len(sums) - len(kept.outputs),
        terms=tuple(term.narrowed_spec(kept.inputs) for term in block.terms),
        bias=block.bias is not None or loses_inputs(block, kept),
        norm_from=None if own_norm else spec.norm_from,
        fixed=tuple(sorted(_kept_fixed(block, kept.inputs, sums))),
    )


def _stage_spec(stage: Stage, choice: Choice) -> StageSpec:
    blocks = [(depth, block) for branch in stage.branches for depth, block in enumerate(branch)]
    # Branches that keep different nodes cannot go on sharing a norm.
    narrowed = {depth for depth, block in blocks if len(choice[block].inputs) < block.in_features}
    branches = tuple(
        tuple(_block_spec(block, choice[block], depth in narrowed) for depth, block in enumerate(branch))
        for branch in stage.branches
    )
    spec = dataclasses.replace(stage.spec, branches=branches, bias=stage.bias is not None)
    if stage.mixing is None:
        return spec
    width, mixed = branches[0][-1].out_features, len(choice[stage].outputs)
    bias = spec.bias or width < stage.branches[0][-1].out_features
    return dataclasses.replace(spec, bias=bias, mixed=None if mixed == width else mixed)


def _copy_block(old: Block, new: Block, kept: Kept) -> None:
    sums = _sums_of(old, kept.outputs)
    for term, narrow in zip(old.terms, new.terms, strict=True):
        term.narrow_into(narrow, kept.inputs, sums)
    for part, source in ((new.input_affine, old.input_affine), (new.norm, old.used_norm())):
        if part is not None and source is not None:
            copy_features(part, source, kept.inputs)
    for name, step in new.steps.items():
        copy_features(step, old.steps[name], kept.outputs if name == "output_affine" else sums)
    if old.mask is not None:
        copy_part(new, old, "mask", kept.inputs, sums)
    if old.bias is not None:
        copy_part(new, old, "bias", sums)
    elif new.bias is not None:
        new.bias.zero_()
    if new.fixed is not None and old.fixed is not None:
        places = _kept_fixed(old, kept.inputs, sums)
        old.fixed.narrow_into(new.fixed, [places[edge] for edge in new.fixed.specs])
    if kept.unused:
        new.remove_edges(itertools.product(kept.unused, range(len(sums))))


def _mean_sums(block: Block, x: Tensor) -> Tensor:
    return in_float64(block.sums(x, torch.promote_types(x.dtype, torch.float32))).mean(0)


def _make_up_for_inputs(old: Block, new: Block, kept: Kept, x: Tensor) -> None:
    """Adjust `new`, which lacks some of the inputs `x`, so that on average it computes what `old` did."""
    fewer = x[:, kept.inputs]
    if new.norm is not None:
        # With fewer features, the norm finds another mean and spread in each row. Its weight and bias are
        # refitted by least squares, which undoes most of that.
        wanted = in_float64(old.normalize(x)[:, kept.inputs])
        found = nn.functional.layer_norm(in_float64(new.rescale(fewer)), fewer.shape[1:], eps=new.norm.eps)
        centred, ridge = found - found.mean(0), 1e-6
        weight = ((centred * wanted).mean(0) + ridge * in_float64(new.norm.weight)) / (
            centred.square().mean(0) + ridge
        )
        new.norm.weight.copy_(weight)
        new.norm.bias.copy_((wanted - weight * found).mean(0))
    assert new.bias is not None
    before = _mean_sums(old, x)
    new.bias.add_(
        (before[_sums_of(old, kept.outputs).to(before.device)] - _mean_sums(new, fewer)).to(new.bias)
    )


def _copy_combiner(old: Stage, new: Stage, choice: Choice, inputs: dict[Block, Tensor]) -> None:
    outputs = choice[old].outputs
    if old.coefficients is not None:
        copy_part(new, old, "coefficients", torch.arange(len(old.coefficients)), outputs)
    if old.bias is not None:
        copy_part(new, old, "bias", outputs)
    if new.output_affine is not None and old.output_affine is not None:
        copy_features(new.output_affine, old.output_affine, outputs)
    if old.mixing is None:
        return
    ends = [branch[-1] for branch in old.branches]
    columns = torch.cat([k * last.out_features + choice[last].outputs for k, last in enumerate(ends)])
    copy_part(new, old, "mixing", outputs, columns)
    if new.bias is not None:
        means = torch.cat([last(inputs[last], inputs[last].dtype).mean(0) for last in ends])
        lost = old.mixing[outputs] @ means.index_fill(0, columns, 0).to(old.mixing)
        new.bias.copy_(lost if old.bias is None else lost + old.bias[outputs])


def narrowed(model: Network, choice: Choice, inputs: dict[Block, Tensor]) -> Network:
    """`model` with only the nodes of `choice`. The mean that the others add on `inputs` goes into biases."""
    spec = dataclasses.replace(model.spec, stages=tuple(_stage_spec(stage, choice) for stage in model.stages))
    like = next(model.parameters())
    with torch.random.fork_rng(devices=[]):
        small = Network.from_spec(spec, device="cpu", dtype=like.dtype).to(like.device).eval()
    for old, new in zip(model.blocks(), small.blocks(), strict=True):
        _copy_block(old, new, choice[old])
        if loses_inputs(old, choice[old]):
            _make_up_for_inputs(old, new, choice[old], inputs[old])
    for old_stage, new_stage in zip(model.stages, small.stages, strict=True):
        _copy_combiner(old_stage, new_stage, choice, inputs)
    return small
