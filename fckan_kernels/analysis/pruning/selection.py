"""`prune`: which hidden nodes a network can do without."""

import functools
import itertools
import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...functions.combiners import combiner
from ...nn.block import Block
from ...nn.layout import MIN_NORM_FEATURES
from ...nn.network import Network
from ...nn.stage import Stage
from ...training.arguments import as_network
from ..edges import edge_strengths
from ..outputs import Outputs
from ..probe import evaluating, finite_trace
from .narrow import Choice, Kept, branch_outputs, narrowed

# A pruned model whose outputs moved by more than this share of the largest is trained back towards them.
POLISH_ABOVE = 0.02
WARN_ABOVE = 0.2


def _strongest(scores: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(scores)).amax(0)


def _tied_branches(stage: Stage) -> list[list[int]]:
    """The branches in groups that share weights, and so must keep the same nodes."""
    groups: list[set[int]] = []
    for k, branch in enumerate(stage.branches):
        terms = (term.spec for block in branch for term in block.terms)
        tied = {k} | {term.weight_from[0] for term in terms if term.weight_from}
        groups = [group for group in groups if not group & tied] + [
            tied.union(*(g for g in groups if g & tied))
        ]
    return [sorted(group) for group in groups]


class _Chooser:
    """Scores each hidden node by the weaker of its strongest incoming and its strongest outgoing edge."""

    def __init__(self, inputs: dict[Block, Tensor], threshold: float) -> None:
        self.inputs, self.threshold = inputs, threshold
        self.strengths = functools.cache(lambda block: edge_strengths(block, inputs[block]))
        self.choice: Choice = {}
        for block, x in inputs.items():
            ends = (torch.arange(count, device=x.device) for count in (block.in_features, block.out_features))
            self.choice[block] = Kept(*ends)

    def incoming(self, block: Block) -> Tensor:
        sums, plain = self.strengths(block).amax(0), block.out_features - block.spec.products
        if "batch_norm" in block.steps:  # it makes weak edges strong
            norm: Any = block.steps["batch_norm"]
            sums = sums * (norm.weight.abs() / (norm.running_var + norm.eps).sqrt()).clamp(min=1)
        if not block.spec.products:
            return sums
        # A factor with only weak edges is a constant, which ends the product just if the constant is small.
        weaker, stronger = sums[plain:].view(-1, 2).aminmax(dim=1)
        size = block(self.inputs[block], self.inputs[block].dtype)[:, plain:].abs().mean(0)
        return torch.cat([sums[:plain], stronger.minimum(weaker.maximum(size))])

    def outgoing(self, readers: Sequence[Block]) -> Tensor:
        return _strongest(self.strengths(block).amax(1) for block in readers)

    def best(self, scores: Tensor, readers: Sequence[Block] = ()) -> Tensor:
        """The nodes to keep of each row of `scores`, equally many, and enough for `readers` to work."""
        least = MIN_NORM_FEATURES if any(block.spec.norm for block in readers) else 1
        count = max(int((scores >= self.threshold).sum(-1).max()), least)
        return scores.argsort(descending=True, stable=True)[..., :count].sort().values

    def keep(self, nodes: Tensor, writers: Sequence[Block] = (), readers: Sequence[Block] = ()) -> None:
        for block in writers:
            self.choice[block] = self.choice[block]._replace(outputs=nodes)
        for block in readers:
            self.choice[block] = self.choice[block]._replace(inputs=nodes)

    def within(self, stage: Stage) -> None:
        for group in _tied_branches(stage):
            layers = zip(*(stage.branches[k] for k in group), strict=True)
            for writers, readers in itertools.pairwise(layers):
                pairs = zip(writers, readers, strict=True)
                scores = _strongest(
                    self.incoming(one).minimum(self.outgoing([other])) for one, other in pairs
                )
                self.keep(self.best(scores, readers), writers, readers)

    def after(self, stage: Stage, following: Stage) -> Tensor:
        """Choose among the outputs of `stage`, where its branches have met."""
        writers, readers = [each[-1] for each in stage.branches], [each[0] for each in following.branches]
        incoming, outgoing = torch.stack([self.incoming(block) for block in writers]), self.outgoing(readers)
        if stage.mixing is not None:
            mixing = stage.mixing.abs() * branch_outputs(stage, self.inputs).abs().mean(0)
            outputs = self.best(outgoing.minimum(mixing.amax(1)), readers)
            each = self.best(incoming.minimum(mixing[outputs].amax(0).view_as(incoming)))
        elif combiner(stage.combine).concatenates:
            each = self.best(incoming.minimum(outgoing.view_as(incoming)), readers)
            outputs = (
                each + incoming.shape[1] * torch.arange(len(each), device=each.device)[:, None]
            ).flatten()
        else:
            outputs = self.best(incoming.amax(0).minimum(outgoing), readers)
            each = outputs.expand(len(writers), -1)
        for block, nodes in zip(writers, each, strict=True):
            self.keep(nodes, writers=[block])
        self.keep(outputs, readers=readers)
        return outputs

    def choose(self, model: Network) -> Choice:
        kept = self.choice[next(model.blocks())].inputs
        for stage, following in itertools.zip_longest(model.stages, model.stages[1:]):
            self.within(stage)
            last = torch.arange(model.out_features, device=kept.device)
            self.choice[stage] = Kept(kept, last if following is None else self.after(stage, following))
            kept = self.choice[stage].outputs
        return self.choice


# The result has to be trainable even if the caller is in inference mode.
@torch.inference_mode(False)
@torch.no_grad()
def prune(model: Network, x: Tensor, threshold: float = 1e-2, *, polish: bool = True) -> Network:
    """A new, narrower network, without the hidden nodes whose strongest incoming or strongest outgoing edge
    has a mean absolute output on `x` below `threshold`.

    It has the same input and output columns, and `model` is left as it is. What a removed node gave on
    average goes into a bias. Each layer keeps at least one node, or three before a LayerNorm. With `polish`,
    if the outputs on `x` moved by over 2 % of the largest, the narrowed layers are trained back towards them.

    Example:
        >>> prune(KAN([2, 5, 1]), torch.rand(100, 2), threshold=1e-2).in_features
        2
    """
    model = as_network(model, "prune")
    if not (isinstance(threshold, numbers.Real) and threshold >= 0):
        raise ValueError(f"expected threshold to be a number of at least 0, got {threshold!r}")
    with evaluating(model), torch.autocast(next(model.parameters()).device.type, enabled=False):
        output, inputs = finite_trace(model, x)
        outputs = Outputs(x, output)
        small = narrowed(model, _Chooser(inputs, threshold).choose(model), inputs)
        blocks = zip(model.blocks(), small.blocks(), strict=True)
        changed = [
            new
            for old, new in blocks
            if new.in_features < old.in_features or new.out_features < old.out_features
        ]
        if polish and changed and outputs.change(small) > POLISH_ABOVE:
            outputs.polish(small, (p for block in changed for p in block.parameters() if p.requires_grad), 2)
            if (change := outputs.change(small)) > WARN_ABOVE:
                warnings.warn(
                    f"pruning at threshold={threshold} moved the outputs on x by {change:.2g} of the "
                    "largest; lower the threshold, or train the result",
                    stacklevel=4,
                )
    return small.train(model.training)
