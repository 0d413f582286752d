"""The penalty behind `sparsity=`: twice the sum over edges of the square root of their size.

An edge's squared size is its mean squared effect on the outputs, each as a share of its spread, plus `RIDGE`
times its squared weights. Being concave, the penalty prefers one strong edge to two that share the work.
Fixed edges are the user's choice, and cost nothing.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from ..nn.block import Block
from ..nn.state.reparametrized import stored_parameters

# How much an edge's weights count in its size. They keep curves smooth and hidden nodes spread over their
# grids. On exp(sin πx + y²), least squares converges in about 25 steps at 0.1, and in 45 at 0.01.
RIDGE = 0.1
# An edge smaller than this has ended. Below it the penalty is smoothed, so that its slope stays finite.
VANISHED = 1e-4


def edge_penalty(squared_sizes: Tensor) -> Tensor:
    return 2 * ((squared_sizes + VANISHED**2) ** 0.25 - VANISHED**0.5).sum()


def edge_penalty_slopes(squared_sizes: Tensor) -> Tensor:
    """The derivative of `edge_penalty` in each squared size."""
    return (squared_sizes + VANISHED**2) ** -0.75 / 2


def penalized_weights(block: Block) -> Iterator[nn.Parameter]:
    """The parameters, `[in, ..., nodes]`, that the block's curves are proportional to and that it owns."""
    for term in block.terms:
        for module, name in (each for each in term.linear_weights() if each[0] is term):
            stored = stored_parameters(module, name)
            if [parameter.shape for parameter in stored] != [getattr(module, name).shape]:
                raise ValueError(
                    f"sparsity cannot tell the edges apart under the parametrization of {name}; "
                    "remove it first with torch.nn.utils.parametrize.remove_parametrizations"
                )
            yield stored[0]
