import io

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import fckan_kernels as fk
from fckan_kernels.analysis.edges import edge_values
from fckan_kernels.models import PRESETS
from fckan_kernels.nn.activation import KANActivation

from ..own_functions import Cauchy
from .models import Monomials, shaken


def panels(figure):
    return {axes.get_label(): axes for axes in figure.axes[1:]}


def test_each_panel_is_its_edges_curve_over_the_data_with_its_effect():
    model, x = fk.KANLayer(1, 3, bias=False), 2 + torch.rand(100, 1)
    shown = panels(fk.plot(model, x))
    assert len(shown) == 3
    for target in range(3):
        axes = shown[f"stages.0.branches.0.0[0, {target}]"]
        xs, ys = axes.lines[0].get_data()
        assert (xs[0], xs[-1]) == pytest.approx((x.min().item(), x.max().item()))
        expected = model(torch.tensor(xs).float()[:, None])[:, target]
        np.testing.assert_allclose(ys, expected.detach(), atol=1e-5)
        assert float(axes.texts[-1].get_text()) == 1  # each output has this one edge


def test_a_wide_layer_shows_its_strongest_edges():
    model, x = fk.KANLayer(50, 30), torch.randn(64, 50)
    ends = torch.cartesian_prod(torch.arange(50), torch.arange(30)).unbind(1)
    effects = edge_values(next(model.blocks()), x, *ends).std(0).view(50, 30) / model(x).std(0)
    strongest = effects.flatten().topk(5).indices.tolist()
    expected = {f"stages.0.branches.0.0[{k // 30}, {k % 30}]" for k in strongest}
    assert set(panels(fk.plot(model, x, max_edges=5))) == expected
    assert len(panels(fk.plot(model, x))) == 16


def test_names_stay_literal_and_inside_the_figure():
    names = [r"cost in $ per $\bad{", "a_very_long_name_of_a_column_that_goes_on_and_on", 7]
    figure = fk.plot(fk.KAN([3, 2, 1]), torch.randn(20, 3), names, ["$y_1$"])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{name}<" in svg.getvalue() for name in [*names, "$y_1$"])
    for text in figure.axes[0].texts:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())


@pytest.mark.parametrize(
    "build",
    [
        *(lambda name=name: fk.preset(name, [3, 3, 1]) for name in PRESETS),
        lambda: fk.KAN([3, (1, 1), (0, 1)], learn_grid=True, dropout=0.5, dtype=torch.bfloat16),
        lambda: fk.FCKAN([3, 30, 25], (Cauchy(), Monomials()), "concat", "every_layer"),
        lambda: fk.FCKAN([3, 30, 25], combine="concat_linear", combine_at="every_layer"),
    ],
)
def test_every_kind_of_model_is_drawn_even_from_one_row(build):
    model = build()
    figure = fk.plot(
        model, torch.zeros(3, dtype=next(model.parameters()).dtype), max_edges=2, figure=Figure()
    )
    assert len(panels(figure)) == 2 * len(list(model.blocks()))
    assert all(np.isfinite(axes.lines[0].get_xydata()).all() for axes in panels(figure).values())


def test_a_wrong_number_of_names_is_refused():
    with pytest.raises(ValueError, match="expected 3 feature_names, got 2"):
        fk.plot(fk.KAN([3, 2]), torch.randn(5, 3), ["a", "b"])


def test_an_activation_is_a_line_for_each_group_beside_its_base():
    activation, x = shaken(KANActivation(6, groups=3, base=torch.relu)), torch.randn(2, 9, 6)
    *groups, base = fk.plot(activation, x).axes[0].lines
    xs, ys = map(torch.tensor, groups[2].get_data())
    assert len(groups) == 3 and (xs[0], xs[-1]) == (x.min(), x.max())
    torch.testing.assert_close(ys.float(), activation(xs.float()[:, None].expand(-1, 6))[:, 5])
    np.testing.assert_allclose(base.get_ydata(), xs.relu())
