"""An error says what was expected and what came."""

import pytest
import torch

import fckan_kernels as fk
from fckan_kernels.functions import Chebyshev
from fckan_kernels.limits import MAX_BRANCHES, MAX_DEGREE, MAX_GRID_SIZE, MAX_SPLINE_ORDER


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"functions": ("dog", "spline")}, "bs.*got 'spline'"),
        ({"functions": ()}, "number of functions.*got 0"),
        ({"functions": ["bs"] * (MAX_BRANCHES + 1)}, f"to {MAX_BRANCHES}, got"),
        ({"combine": "add"}, "sum.*got 'add'"),
        ({"functions": "bs", "combine": "add"}, "got 'add'"),
        ({"combine_at": "input"}, "every_layer.*got 'input'"),
        ({"norm": "batch"}, "layer.*got 'batch'"),
        ({"norm": "layer"}, "at least 3 features, got 2"),
        ({"dropout": 1}, "dropout.*got 1"),
        ({"grid_size": 0}, "grid_size.*got 0"),
        ({"grid_size": 2.5}, "grid_size.*got 2.5"),
        ({"grid_size": MAX_GRID_SIZE + 1}, "grid_size.*got"),
        ({"grid_size": [5, 5]}, "each of the 3 inputs, got 2"),
        ({"spline_order": MAX_SPLINE_ORDER + 1}, "spline_order.*got"),
        ({"grid_range": (1, -1)}, r"low < high, got \(1, -1\)"),
        ({"grid_range": (0, float("inf"))}, "finite.*inf"),
        ({"grid_range": [(0, 1)] * 4}, "each of the 3 inputs, got 4"),
        ({"dtype": torch.int64}, "float32.*got torch.int64"),
    ],
)
def test_a_wrong_setting(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fk.FCKAN([3, 2, 1], **options)


@pytest.mark.parametrize(
    ("widths", "message"),
    [
        ([3], "input and an output"),
        (3, "got 3"),
        ([3, 0], "got 0"),
        ([(2, 1), 1], "product"),
        ([2, (1, 1, 1)], "sums"),
    ],
)
def test_wrong_widths(widths, message):
    with pytest.raises(ValueError, match=message):
        fk.KAN(widths)


def test_several_functions_need_an_fc_kan():
    with pytest.raises(ValueError, match="FCKANLayer combines"):
        fk.KANLayer(2, 2, ("dog", "bs"))


def test_a_degree_past_the_limit():
    with pytest.raises(ValueError, match=f"degree.*to {MAX_DEGREE}"):
        Chebyshev(MAX_DEGREE + 1)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(5, 4, 4), ValueError, r"expected 16 .*got 4 \(shape \[5, 4, 4\]\); flatten the image"),
        (torch.tensor(1.0), ValueError, "expected 16 .*scalar"),
        (torch.zeros(16, dtype=torch.float64), TypeError, "float32, got torch.float64"),
        (torch.zeros(16, dtype=torch.int64), TypeError, "float32, got torch.int64"),
        (torch.zeros(16, device="meta"), RuntimeError, "on cpu.*on meta"),
        ([0.0] * 16, TypeError, "tensor, got list"),
    ],
)
def test_a_wrong_input(x, error, message):
    with pytest.raises(error, match=message):
        fk.FCKANLayer(16, 2)(x)


@pytest.mark.parametrize("grid_range", [(0, 1e-50), (-1e40, 1e40)])
def test_a_range_that_float32_cannot_hold_is_refused(grid_range):
    with pytest.raises(ValueError, match="rescale the input"):
        fk.KANLayer(3, 4, grid_range=grid_range)


@pytest.mark.parametrize(
    "change",
    [
        lambda stages: stages.append(torch.nn.Tanh()),
        lambda stages: stages.insert(0, torch.nn.Dropout()),
        lambda stages: stages.append(fk.KANLayer(1, 1)),
        lambda stages: stages.append(torch.nn.Sequential(stages.pop(0), torch.nn.Tanh())),
        lambda stages: stages[0].branches[0].append(torch.nn.Tanh()),
        lambda stages: stages[0].branches[0].insert(0, torch.nn.Tanh()),
    ],
    ids=["last", "first", "network", "sequential", "last block", "first block"],
)
def test_another_module_among_the_stages_is_named(change):
    model, x = fk.KAN([2, 3, 1]), torch.zeros(4, 2)
    model(x)
    change(model.stages)
    with pytest.raises(TypeError, match=r"got (Tanh|Dropout|KANLayer|Sequential); .*nn.Sequential\(model"):
        model(x)
    with pytest.raises(TypeError, match=r"in model\.stages"):
        model.state_dict()
