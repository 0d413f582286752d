"""What each operator says about itself, for autograd, `torch.func` and the dispatcher to act on."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from ..backends import reference

Tensors = Sequence[Any]
"""An operator's tensors, some of them `None`. The first is `[rows, features]`, or groups of those."""
Settings = tuple[Any, ...]
"""An operator's other arguments. The first is its function, or the name of its combiner."""
Gradients = Sequence[Tensor | None]
Dims = Sequence[int | None]
"""For each of an operator's tensors, the axis that `vmap` maps over, or `None` if it has none."""


def for_each(function: Any, result: Any) -> Any:
    """Apply `function` to an operator's result: to its one tensor, or to each of its gradients."""
    if isinstance(result, Tensor):
        return function(result)
    return tuple([None if each is None else function(each) for each in result])


def with_batch(tensor: Any, dim: int | None, size: int, axis: int) -> Any:
    """`tensor` with its batch axis moved from `dim` to `axis`. With no `dim`, it is repeated `size` times."""
    if dim is None and tensor is not None:
        tensor, dim = tensor.expand(size, *tensor.shape), 0
    return tensor if tensor is None or dim == axis else tensor.movedim(dim, axis)


class Rules:
    """One pass of one operator. `dispatch.Operator` makes it callable."""

    constant: ClassVar[int | None] = None
    """The index of the grid among the operator's tensors. Only the reference can differentiate by a grid."""

    def __call__(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """The result on the `forced` backend, or on the device's own."""
        raise NotImplementedError

    def dispatch(self, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """Call the operator that is registered with PyTorch."""
        raise NotImplementedError

    def run_reference(self, tensors: Tensors, settings: Settings) -> Any:
        return self.run(reference, tensors, settings)

    def sources(self, tensors: Tensors, settings: Settings) -> Tensors:
        """For a backward pass: what each result is the gradient of, or `None` where it is left out."""
        raise NotImplementedError

    def run(self, backend: Any, tensors: Tensors, settings: Settings) -> Any:
        """Call `backend`."""
        raise NotImplementedError

    def fake(self, tensors: Tensors, settings: Settings) -> Any:
        """The result, uninitialised."""
        raise NotImplementedError

    def flops(self, tensors: Tensors, settings: Settings) -> int:
        """For `FlopCounterMode`, which counts products and no element-wise work."""
        return 0

    def derivative(self, settings: Settings) -> int:
        """The order of the derivative that this pass evaluates, or is the backward pass of."""
        return 0

    def row_tensors(self, tensors: Tensors, settings: Settings) -> int:
        """How many of the first tensors have a row for each sample. With 0, transforms take the reference."""
        return 0

    def sums_rows(self, settings: Settings) -> bool:
        """Whether some result is a sum over the rows."""
        return False

    def saved(self, tensors: Tensors) -> Tensors:
        """The tensors to save for the backward pass, which `gradients` receives as its `tensors`."""
        return tensors

    def has_gradients(self, tensors: Tensors, settings: Settings) -> bool:
        """Whether `gradients` can compute all that is needed. If not, autograd follows the reference."""
        return (
            self.constant is None
            or tensors[self.constant] is None
            or not tensors[self.constant].requires_grad
        )

    def has_tangent(self, tangents: Tensors, settings: Settings) -> bool:
        return self.constant is None or tangents[self.constant] is None

    def tangent(self, tangents: Tensors, tensors: Tensors, settings: Settings, forced: str | None) -> Any:
        """The result's tangent, computed by operators too. Some of `tangents` may be `None`, but not all."""
        raise NotImplementedError

    def gradients(
        self, grads: Tensors, tensors: Tensors, settings: Settings, needed: Sequence[bool], forced: str | None
    ) -> Gradients:
        """A gradient for each of `tensors`, computed by operators so that it is differentiable too."""
        raise NotImplementedError

    def batched(
        self, tensors: Tensors, dims: Dims, size: int, settings: Settings, forced: str | None
    ) -> tuple[Any, int]:
        """The result for a `vmap`'s batch, and the batch's axis in that result.

        A batch of samples becomes more rows. A batch of weights, or of their gradients, becomes more groups.
        """
        count, grouped = self.row_tensors(tensors, settings), tensors[0].dim() - (dims[0] is not None) == 3
        as_rows = all(dim is None for dim in dims[count:]) and not self.sums_rows(settings)
        # The batch is merged into the rows or into an existing group axis. Otherwise it becomes the group
        # axis.
        axis = int(as_rows and grouped)
        moved = [with_batch(tensors[k], dims[k], size, axis) for k in range(count if as_rows else len(dims))]
        if not (as_rows or grouped):
            return self(moved, settings, forced), axis
        joined = [None if each is None else each.flatten(axis, axis + 1) for each in moved]
        result = self([*joined, *tensors[len(moved) :]], settings, forced)
        return for_each(lambda each: each.unflatten(axis, moved[0].shape[axis : axis + 2]), result), axis
