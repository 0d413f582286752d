"""Replacing a term's weight by one of another shape, under the pruning or parametrization that it has."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ...nn.state.reparametrized import is_pruned, stored_parameters
from ...nn.term import Term


class StoredWeight(NamedTuple):
    """The `attributes` of `holder` that make up a weight, and the `parameters` among or inside them."""

    holder: nn.Module
    attributes: dict[str, Any]
    parameters: list[nn.Parameter]

    def install(self) -> None:
        for name, value in self.attributes.items():
            setattr(self.holder, name, value)


def current_weight(term: Term) -> StoredWeight:
    holder: Any = term.parametrizations if parametrize.is_parametrized(term, "weight") else term
    names = ["weight", *["weight_orig", "weight_mask"] * is_pruned(term, "weight")]
    return StoredWeight(
        holder, {name: getattr(holder, name) for name in names}, stored_parameters(term, "weight")
    )


def weight_like(old: StoredWeight, values: Tensor, name: str) -> StoredWeight:
    """A weight of these `values`, stored as `old` is. Only whole edges stay pruned."""
    parameter = nn.Parameter(values, any(each.requires_grad for each in old.parameters))
    if "weight_mask" in old.attributes:
        mask = old.attributes["weight_mask"].ne(0).any(1, keepdim=True).to(values).expand_as(values).clone()
        attributes = {"weight_orig": parameter, "weight_mask": mask, "weight": values * mask}
        return StoredWeight(old.holder, attributes, [parameter])
    if not isinstance(maps := old.attributes["weight"], parametrize.ParametrizationList):
        return StoredWeight(old.holder, {"weight": parameter}, [parameter])
    refusal = (
        f"cannot refit the weights of {name}: their parametrization has no right_inverse that reaches the "
        "new ones; remove it first with torch.nn.utils.parametrize.remove_parametrizations"
    )
    wanted = values.clone()
    try:
        inverted = parametrize.ParametrizationList(list(maps), parameter)
        torch.testing.assert_close(inverted(), wanted, rtol=0, atol=0.01 * float(wanted.abs().max()))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise ValueError(refusal) from error
    return StoredWeight(old.holder, {"weight": inverted}, list(inverted.parameters(recurse=False)))
