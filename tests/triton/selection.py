"""A pytest plugin for the interpreter, where a case takes a hundred times as long as on the native kernels.

It marks as slow the cases that take a path through the Triton kernels which a remaining case takes too.
"""

import re

import pytest

REPEATS = re.compile(
    "|".join(
        [
            r"gradgradcheck",  # each derivative's kernel is checked on its own
            r"test_any_strides_match\[triton-cpu-.*(sliced|expanded)",  # all are made contiguous alike
            r"test_contraction.*(every_order.*-[467]-|with_a_factor.*-[024]\]|every_size_class.*-rbf)",
            r"test_edge_sum.*(below_the_floor|a_nan|beyond_the_reach)[^[]*\[triton-cpu-(?!dog)",
            r"test_edge_sum.*(every_wavelet.*(hat|morlet).*float64|near_the_centre.*(hat|morlet))",
            r"test_derivatives.*(every_combiner.*-[34]\]|in_other_sizes|by_the_scale.*(0x3|2x1|1x2))",
            r"test_groups.*(expanded_tensors.*False|layer_of_its_own.*(morlet|RBF|SiLU))",
            r"test_activation.*every_grid.*(float64|-9-4-)",
            r"test_contraction.*every_basis_matches_the_reference.*(relu|rswaf|legendre).*float64",
        ]
    )
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if REPEATS.search(item.nodeid):
            item.add_marker(pytest.mark.slow)
