"""The C++ trusts its pointers, so the binding must refuse whatever does not fit."""

import pytest
import torch

import fckan_kernels as fk

from ..plans import by_operators

pytest.importorskip("fckan_kernels.backends.native", exc_type=ImportError)


@pytest.mark.parametrize(
    ("function", "name", "shape"),
    [
        ("bs", "weight", (5, 7, 3)),
        ("bs", "base_weight", (5, 2)),
        ("dog", "scale", (5,)),
        ("dog", "weight", (4, 3)),
    ],
)
def test_a_parameter_of_another_shape_is_refused(function, name, shape):
    layer = fk.KANLayer(5, 3, function)
    setattr(next(layer.blocks()).terms[0], name, torch.nn.Parameter(torch.ones(shape)))
    with fk.use_backend("native"):
        with pytest.raises(ValueError, match="to have shape"):
            layer(torch.ones(2, 5))
        by_operators(layer)
        with pytest.raises(ValueError, match=f"the {name.replace('_', ' ')} to have shape"):
            layer(torch.ones(2, 5))


def test_a_parameter_whose_storage_was_freed_is_refused():
    layer = fk.KANLayer(5, 3)
    next(layer.blocks()).terms[0].weight.untyped_storage().resize_(0)
    with fk.use_backend("native"), pytest.raises(ValueError, match="storage is empty"):
        layer(torch.ones(2, 5))
