"""`prune`: which hidden nodes and inputs a network can do without."""

import itertools
import numbers
import warnings
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ...functions.combiners import combiner
from ...limits import whole_number
from ...models.network_record import check_unaltered
from ...nn.block import Block
from ...nn.layout import MIN_NORM_FEATURES
from ...nn.network import Network
from ...nn.stage import Stage
from ...training.arguments import as_network
from ..effects import Effects
from ..outputs import Outputs
from ..probe import evaluating
from .narrow import Choice, Kept, loses_inputs, narrowed

# A pruned model is trained back towards its old outputs if one of them moved by more than POLISH_ABOVE of its
# half-range. `prune` warns if the change is still above WARN_ABOVE after that.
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
    """Scores each node by the effect of the edges that leave it."""

    def __init__(self, effects: Effects, threshold: float) -> None:
        self.effects, self.threshold = effects, threshold
        self.choice: Choice = {}
        for block, x in effects.inputs.items():
            ends = (torch.arange(count, device=x.device) for count in (block.in_features, block.out_features))
            self.choice[block] = Kept(next(ends), next(ends))

    def scores(self, readers: Sequence[Block]) -> Tensor:
        scores = torch.cat([self.effects.of_edges(block) for block in readers], dim=1).norm(dim=1)
        if not any(block.spec.norm for block in readers):
            return scores
        # A norm makes even a constant node vary, which gives its edges an effect. So the node's own effect,
        # before the norm, caps its score.
        return scores.minimum(_strongest(map(self.effects.of_inputs, readers)))

    def best(self, scores: Tensor, readers: Sequence[Block] = ()) -> Tensor:
        """The nodes to keep from each row of `scores`: equally many, and as many as `readers` need."""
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
                scores = _strongest(self.scores([block]) for block in readers)
                self.keep(self.best(scores, readers), writers, readers)

    def after(self, stage: Stage, following: Stage) -> Tensor:
        """Choose among the outputs of `stage`, where its branches have met."""
        writers, readers = [each[-1] for each in stage.branches], [each[0] for each in following.branches]
        scores = self.scores(readers)
        if stage.mixing is not None:
            outputs = self.best(scores, readers)
            each = self.best(torch.stack([self.effects.of_outputs(block) for block in writers]))
        elif combiner(stage.combine).concatenates:
            by_branch = scores.view(len(writers), -1)
            each = self.best(by_branch, readers)
            outputs = (each + by_branch.shape[1] * torch.arange(len(each)).to(each)[:, None]).flatten()
        else:
            outputs = self.best(scores, readers)
            each = outputs.expand(len(writers), -1)
        for block, nodes in zip(writers, each, strict=True):
            self.keep(nodes, writers=[block])
        self.keep(outputs, readers=readers)
        return outputs

    def unused_inputs(self, readers: Sequence[Block]) -> tuple[int, ...]:
        """The weakest inputs, as many as stay below the threshold together.

        They are not judged one by one, because an image has many weak pixels that matter in sum.
        """
        if any(block.spec.norm for block in readers):  # a norm reads every input, even one with no edges
            return ()
        scores, order = self.scores(readers).sort(stable=True)
        weak = order[:-1][scores[:-1].square().cumsum(0).sqrt() < self.threshold]
        wired = torch.cat([block.live_edges() for block in readers], dim=1).any(1)
        return tuple(weak[wired[weak]].tolist())

    def choose(self, model: Network, columns: list[int] | None) -> Choice:
        first = [branch[0] for branch in model.stages[0].branches]
        kept = self.choice[first[0]].inputs
        kept, unused = (kept, self.unused_inputs(first)) if columns is None else (kept[columns], ())
        for block in first:
            self.choice[block] = self.choice[block]._replace(inputs=kept, unused=unused)
        for stage, following in itertools.zip_longest(model.stages, model.stages[1:]):
            self.within(stage)
            last = torch.arange(model.out_features, device=kept.device)
            self.choice[stage] = Kept(kept, last if following is None else self.after(stage, following))
            kept = self.choice[stage].outputs
        return self.choice


def _columns(model: Network, keep_inputs: Iterable[int]) -> list[int]:
    listed = keep_inputs.tolist() if hasattr(keep_inputs, "tolist") else list(keep_inputs)
    if len(listed) == model.in_features and all(isinstance(each, bool) for each in listed):
        listed = list(itertools.compress(range(model.in_features), listed))
    columns = [whole_number("each of keep_inputs", each, 0, model.in_features - 1) for each in listed]
    least = MIN_NORM_FEATURES if any(branch[0].spec.norm for branch in model.stages[0].branches) else 1
    if not least <= len(set(columns)) == len(columns):
        raise ValueError(f"expected keep_inputs to list at least {least} columns, each once, got {columns}")
    return columns


# The result has to be trainable even if the caller is in inference mode.
@torch.inference_mode(False)
@torch.no_grad()
def prune(
    model: Network,
    x: Tensor,
    threshold: float = 1e-2,
    *,
    polish: bool = True,
    keep_inputs: Iterable[int] | None = None,
) -> Network:
    """A new, narrower network, without the hidden nodes and the inputs that hardly affect the outputs on `x`.

    What they gave on average goes into a bias, and `model` is left as it is. An unused input loses its edges
    but keeps its column. Each layer keeps at least one node, or three before a LayerNorm.

    Args:
        threshold: The effect below which a node goes, as a share of the outputs' standard deviations.
        polish: If an output moved by over 2 % of half its range, train the narrowed layers back towards it.
        keep_inputs: The indices of the only columns that the result takes, or a boolean for each column.

    Example:
        >>> from fckan_kernels import KAN
        >>> prune(KAN([2, 5, 1]), torch.rand(100, 2), threshold=1e-2).in_features
        2
    """
    model = as_network(model, "prune")
    check_unaltered(model, "prune cannot build a narrower copy of this model")
    if not (isinstance(threshold, numbers.Real) and threshold >= 0):
        raise ValueError(f"expected threshold to be a number of at least 0, got {threshold!r}")
    columns = None if keep_inputs is None else _columns(model, keep_inputs)
    with evaluating(model), torch.autocast(next(model.parameters()).device.type, enabled=False):
        effects = Effects(model, x)
        outputs = Outputs(model, x if columns is None else x[..., columns], effects.output)
        choice = _Chooser(effects, threshold).choose(model, columns)
        small = narrowed(model, choice, effects.inputs)
        changed = [
            new
            for old, new in zip(model.blocks(), small.blocks(), strict=True)
            if loses_inputs(old, choice[old]) or new.out_features < old.out_features
        ]
        if polish and changed and outputs.change(small) > POLISH_ABOVE:
            outputs.polish(small, (p for block in changed for p in block.parameters() if p.requires_grad), 2)
            if (change := outputs.change(small)) > WARN_ABOVE:
                warnings.warn(
                    f"pruning at threshold={threshold} moved the outputs on x by {change:.2g} of their "
                    "half-range; lower the threshold, keep more inputs, or train the result",
                    stacklevel=4,
                )
    return small.train(model.training)
