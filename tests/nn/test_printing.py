import pytest
from torch import nn

import fckan_kernels as fk


def test_a_layer_prints_one_line_for_each_branch():
    assert repr(fk.FCKAN([784, (60, 4), 10], norm="layer")).splitlines() == [
        "FCKAN(",
        "  784 -> (60, 4) -> 10: dog, norm='layer'",
        "  784 -> (60, 4) -> 10: bs(grid_size=5, spline_order=3) + base, norm='layer'",
        "  combine='learned'",
        ")",
    ]


@pytest.mark.parametrize("name", fk.models.PRESETS)
def test_presets_and_long_lists_stay_short(name):
    listed = {"grid_range": [(0, k + 1) for k in range(300)]} if name in ("pykan", "fc_kan") else {}
    lines = repr(fk.preset(name, [300, 4, 4, 2], device="meta", **listed)).splitlines()
    assert len(lines) <= 5 and max(map(len, lines)) < 140


def test_a_convolution_prints_its_groups_once_and_a_subclass_its_children():
    assert repr(fk.FCKANConv2d(8, 8, 3, groups=8, functions="chebyshev")).splitlines()[1:-1] == [
        "  8, 8, kernel_size=(3, 3), groups=8",
        "  9 -> 1: chebyshev(degree=4)",
    ]
    layer = fk.KANLayer(2, 2)
    layer.head = nn.Tanh()
    assert "(head): Tanh()" in repr(layer)
