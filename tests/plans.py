"""A network's plan as the backends take it."""

from torch import nn

from fckan_kernels import plan
from fckan_kernels.backends.reference.plan import assemble


def lower(model):
    """The plan without an assembly, and its tensors."""
    steps = plan.lower(model)
    return steps.plan.assembled, list(assemble(steps.plan, steps.pieces()))


def by_operators(model):
    """`model` with a step that no kernel for whole plans has, so that it runs an operator for each step."""
    next(model.blocks()).steps["unchanged"] = nn.Identity()
    return model
