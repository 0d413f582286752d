"""A copy of a network with only some of its hidden nodes."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...functions import Function, GridBasis
from ...nn.block import Block
from ...nn.network import Network
from ...nn.spec import BlockSpec, StageSpec
from ...nn.stage import Stage


class Kept(NamedTuple):
    """The indices, ascending, of the inputs and the outputs that a block or a stage keeps."""

    inputs: Tensor
    outputs: Tensor


Choice = dict[Block | Stage, Kept]


def _sums_of(block: Block, outputs: Tensor) -> Tensor:
    """The sums that make `outputs`: one for a sum node, two for a product."""
    plain = block.out_features - block.spec.products
    pairs = 2 * outputs[outputs >= plain, None] - plain + torch.arange(2, device=outputs.device)
    return torch.cat([outputs[outputs < plain], pairs.flatten()])


def _for_inputs(function: Function, inputs: Tensor) -> Function:
    if not isinstance(function, GridBasis):
        return function
    settings = function.settings()
    lists = [name for name, dims in (("grid_size", 1), ("grid_range", 2)) if np.ndim(settings[name]) == dims]
    return function.replace(**{name: np.asarray(settings[name])[inputs.tolist()] for name in lists})


def _block_spec(block: Block, kept: Kept, own_norm: bool) -> BlockSpec:
    spec, nodes = block.spec, len(_sums_of(block, kept.outputs))
    return dataclasses.replace(
        spec,
        in_features=len(kept.inputs),
        nodes=nodes,
        products=nodes - len(kept.outputs),
        terms=tuple(
            dataclasses.replace(t, function=_for_inputs(t.function, kept.inputs)) for t in spec.terms
        ),
        bias=spec.bias or len(kept.inputs) < block.in_features,
        norm_from=None if own_norm else spec.norm_from,
    )


def _stage_spec(stage: Stage, choice: Choice) -> StageSpec:
    blocks = [(depth, block) for branch in stage.branches for depth, block in enumerate(branch)]
    # Branches that keep different nodes cannot go on sharing a norm.
    narrowed = {depth for depth, block in blocks if len(choice[block].inputs) < block.in_features}
    branches = tuple(
        tuple(_block_spec(block, choice[block], depth in narrowed) for depth, block in enumerate(branch))
        for branch in stage.branches
    )
    spec = dataclasses.replace(stage.spec, branches=branches)
    if stage.mixing is None:
        return spec
    width, mixed = branches[0][-1].out_features, len(choice[stage].outputs)
    bias = spec.bias or width < stage.branches[0][-1].out_features
    return dataclasses.replace(spec, bias=bias, mixed=None if mixed == width else mixed)


def _tensors(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    return dict(itertools.chain(module.named_parameters(prefix), module.named_buffers(prefix)))


def _set(target: Tensor, values: Tensor, source: Tensor) -> None:
    # The slices drop the padding that only a removed input's larger grid needed.
    target.copy_(values[tuple(map(slice, target.shape))])
    if isinstance(target, nn.Parameter):
        target.requires_grad_(source.requires_grad)


def _copy_block(old: Block, new: Block, kept: Kept, norm_owner: Block) -> None:
    sums, sources = _sums_of(old, kept.outputs), _tensors(old)
    if norm_owner.norm is not None:
        sources |= _tensors(norm_owner.norm, "norm")
    for name, target in _tensors(new).items():
        if name == "bias" and old.bias is None:
            target.zero_()
            continue
        source = sources[name]
        if name.startswith("steps.output_affine"):
            values = source[kept.outputs]
        elif name == "bias" or name.startswith("steps."):
            values = source[sums] if source.dim() else source
        elif name.startswith("norm.") or ".grid." in name:
            values = source[kept.inputs]
        else:
            values = source[kept.inputs][..., sums]
        _set(target, values, source)


def _mean_sums(block: Block, x: Tensor) -> Tensor:
    normalized = block.normalize(x)
    sums = (
        term(normalized if term.spec.normalized else x, block.mask, None, x.dtype) for term in block.terms
    )
    return torch.stack([each.double().mean(0) for each in sums]).sum(0)


def _make_up_for_inputs(old: Block, new: Block, kept: Kept, x: Tensor) -> None:
    """Have `new`, which lacks some of the inputs `x`, compute on average what `old` did."""
    fewer = x[:, kept.inputs]
    if new.norm is not None:
        # Each row now has another mean and spread. A line for each feature undoes most of that.
        wanted = old.normalize(x)[:, kept.inputs].double()
        found = nn.functional.layer_norm(fewer.double(), fewer.shape[1:], eps=new.norm.eps)
        centred, ridge = found - found.mean(0), 1e-6
        slope = ((centred * wanted).mean(0) + ridge * new.norm.weight) / (centred.square().mean(0) + ridge)
        new.norm.weight.copy_(slope)
        new.norm.bias.copy_((wanted - slope * found).mean(0))
    assert new.bias is not None
    new.bias.add_(_mean_sums(old, x)[_sums_of(old, kept.outputs)] - _mean_sums(new, fewer))


def branch_outputs(stage: Stage, inputs: dict[Block, Tensor]) -> Tensor:
    """The outputs of the branches, side by side."""
    return torch.cat([last(inputs[last], inputs[last].dtype) for *_, last in stage.branches], dim=1)


def _copy_combiner(old: Stage, new: Stage, choice: Choice, inputs: dict[Block, Tensor]) -> None:
    outputs = choice[old].outputs
    for target, source in ((new.coefficients, old.coefficients), (new.bias, old.bias)):
        if target is not None and source is not None:
            _set(target, source[..., outputs], source)
    if old.mixing is None or new.mixing is None:
        return
    ends = [branch[-1] for branch in old.branches]
    columns = torch.cat([k * last.out_features + choice[last].outputs for k, last in enumerate(ends)])
    _set(new.mixing, old.mixing[outputs][:, columns], old.mixing)
    if new.bias is not None:
        lost = branch_outputs(old, inputs).double().mean(0).index_fill(0, columns, 0)
        new.bias.copy_(old.mixing[outputs].double() @ lost + (0 if old.bias is None else old.bias[outputs]))


def narrowed(model: Network, choice: Choice, inputs: dict[Block, Tensor]) -> Network:
    """`model` with the nodes of `choice`. The mean of what the others gave on `inputs` goes into biases."""
    spec = dataclasses.replace(model.spec, stages=tuple(_stage_spec(stage, choice) for stage in model.stages))
    like = next(model.parameters())
    with torch.random.fork_rng(devices=[]):
        small = Network.from_spec(spec, device="cpu", dtype=like.dtype).to(like.device)
    norm_owners = {
        block: stage.branches[block.spec.norm_from][depth]
        for stage in model.stages
        for branch in stage.branches
        for depth, block in enumerate(branch)
        if block.spec.norm_from is not None
    }
    for old, new in zip(model.blocks(), small.blocks(), strict=True):
        _copy_block(old, new, choice[old], norm_owners.get(old, old))
        if new.in_features < old.in_features:
            _make_up_for_inputs(old, new, choice[old], inputs[old])
    for old_stage, new_stage in zip(model.stages, small.stages, strict=True):
        _copy_combiner(old_stage, new_stage, choice, inputs)
    return small
