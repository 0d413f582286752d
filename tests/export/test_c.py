import copy
import dataclasses
import re
import subprocess

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels import functions as F
from fckan_kernels.functions.combiners import COMBINERS
from fckan_kernels.functions.elementary import ELEMENTARY
from fckan_kernels.models import PRESETS
from fckan_kernels.nn.spec import FixedSpec

from .compiled import STRICT, call, compile_with, defined, in_c

M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


@torch.no_grad()
def disturbed(model):
    """With no scale of 1, shift of 0 or evenly spaced knots to hide a mistake behind."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and not name.endswith(("bounds", "frame")):
            tensor.mul_(1 + 0.03 * torch.rand_like(tensor)).add_(0.02 * torch.rand_like(tensor))
    return model


def check(model, folder, x=None, **options):
    """Inside the grid, around its ends and far outside, each against its own largest output."""
    if x is None:
        x = torch.randn(3, 60, model.in_features) * torch.tensor([0.7, 3, 30])[:, None, None]
    rows = torch.cat([x.flatten(0, 1), torch.tensor([[torch.nan] + [0.0] * (model.in_features - 1)])])
    y = in_c(model, rows, folder, **options)
    with torch.no_grad(), fk.use_backend("reference"):
        expected = copy.deepcopy(model).double().eval()(x.double())
    errors = (y[:-1].view_as(expected) - expected).abs().amax((1, 2))
    assert (errors <= 1e-5 * expected.abs().amax((1, 2))).all(), errors / expected.abs().amax((1, 2))
    assert y[-1].isnan().all()


def every_function(outputs=5):
    return disturbed(fk.FCKANLayer(3, outputs, sorted(F.BUILT_IN), "concat", base=False))


def test_every_function_is_written(tmp_path):
    check(every_function(), tmp_path)


def test_a_gelu_base_term_is_written(tmp_path):
    check(disturbed(fk.KAN([3, 4, 2], base="gelu")), tmp_path)


def test_huge_inputs_give_what_the_model_does(tmp_path):
    bounded = [name for name in F.BUILT_IN if name not in ("linear", "base", "gelu", "fourier")]
    model = disturbed(fk.FCKANLayer(2, 4, [*bounded, F.BSpline(uneven=True)], "concat", base=False))
    check(model, tmp_path, torch.tensor([[[1e30, 0.3], [-3e38, 0.3], [0, 0], [1.5, -1.5], [torch.inf, 1]]]))


@pytest.mark.parametrize("uneven", [False, True])
def test_splines_of_any_order_and_grid_are_written(tmp_path, uneven):
    bases = [
        kind(size, order, bounds, learn, uneven)
        for kind in (F.BSpline, F.ReLUBump)
        for size, order, bounds, learn in [
            (1, 1, None, False),
            ([2, 20], 2, [(-3, 0), (-1, 4)], False),
            (7, 3, None, True),
            (3, 8, None, False),
        ]
    ]
    check(disturbed(fk.FCKANLayer(2, 2, bases, "concat", base=False)), tmp_path, level="-O0")


def test_long_series_are_written(tmp_path):
    bases = [F.RBF(17), F.RSWAF([3, 18], learn_grid=True), F.Chebyshev(9), F.Legendre(10), F.Fourier(12)]
    check(disturbed(fk.FCKANLayer(2, 5, bases, "concat")), tmp_path, level="-O0")


@pytest.mark.parametrize("combine", COMBINERS)
def test_every_combiner_is_written(tmp_path, combine):
    check(disturbed(fk.FCKANLayer(2, 3, ["dog", "linear", "base"], combine)), tmp_path, level="-O0")


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_written_as_in_eval_mode(tmp_path, name):
    model = disturbed(fk.preset(name, [5, 6, 3]))
    check(model, tmp_path, level="-O0")
    assert model.training and next(model.parameters()).dtype == torch.float32


def test_products_norms_and_dropout_are_written(tmp_path):
    model = fk.FCKAN([4, (3, 2), 2], combine_at="every_layer", norm="layer", dropout=0.5)
    check(disturbed(model), tmp_path, level="-O0")


def test_removed_and_fixed_edges_are_written(tmp_path):
    names = [*ELEMENTARY, "x^2.5"]
    model = fk.KANLayer(2, len(names))
    block = next(model.blocks())
    block.remove_edges([(1, 0)])
    for target, name in enumerate(names):
        block.fix_edge(FixedSpec(name, 0, target), (0.5, 0.9, 0.2, -0.1))
    check(model, tmp_path, torch.tensor([[[0.1, 1], [0.5, -2], [-0.8, 0.3], [1.2, 0]]]), level="-O0")


def test_inputs_in_awkward_units_keep_their_digits(tmp_path):
    model, spread, centre = fk.KAN([2, 2, 1], "dog"), torch.tensor([30, 1e-4]), torch.tensor([1e6, 0])
    block = next(model.blocks())
    block.adopt(dataclasses.replace(block.spec, input_affine=True))
    block.input_affine.scale.copy_(1 / spread)
    block.input_affine.shift.copy_(-centre / spread)
    check(model, tmp_path, centre + spread * torch.randn(1, 100, 2), level="-O0")


def test_only_the_formulas_in_use_are_written(tmp_path):
    fk.export_c(fk.KAN([2, 3, 1]), tmp_path / "net.c")
    text = (tmp_path / "net.c").read_text()
    assert set(re.findall(r"static inline \w+ net_(\w+)", text)) == {"silu", "interval", "clamp"}
    assert re.findall("#include.*", text) == ["#include <math.h>"]
    assert not re.search("static (?!const|inline)", text)


@pytest.mark.parametrize(
    "command",
    [["clang", "-std=c99"], ["g++", "-xc++"], pytest.param(["clang++", "-xc++"], marks=pytest.mark.slow)],
    ids=lambda command: command[0],
)
def test_other_compilers_have_no_complaint(tmp_path, command):
    fk.export_c(every_function(), tmp_path / "net.c")
    compile_with(*command, *STRICT, "-fsyntax-only", "-include", tmp_path / "net.h", tmp_path / "net.c")


@pytest.mark.parametrize("level", ["-O2", pytest.param("-Os", marks=pytest.mark.slow)])
@pytest.mark.parametrize("build", [lambda: fk.KAN([21, 64, 24]), every_function], ids=["wide", "varied"])
def test_the_header_bounds_flash_and_stack_on_a_cortex_m4(tmp_path, build, level):
    source, built = tmp_path / "net.c", tmp_path / "net.o"
    fk.export_c(build(), source)
    compile_with(
        "arm-none-eabi-gcc", *M4, "-std=c99", level, *STRICT, "-fstack-usage", "-c", source, "-o", built
    )
    flash, data, zeroed = map(int, subprocess.check_output(["arm-none-eabi-size", built]).split()[6:9])
    stack = sum(int(line.split()[-2]) for line in (tmp_path / "net.su").read_text().splitlines())
    stated = defined(source)
    assert data == zeroed == 0
    assert flash <= stated["FLASH_BYTES"] <= 3 * flash and stack <= stated["STACK_BYTES"] <= 2 * stack + 1024


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("my-net v2", "my_net_v2"),
        ("2d", "net_2d"),
        ("main", "net_main"),
        ("expf", "net_expf"),
        ("class", "net_class"),
        ("x", "x"),
        ("网络", "net"),
        ('a"\n#error @{0}*', "a_error_0"),
    ],
)
def test_any_file_name_gives_a_valid_function(tmp_path, stem, name):
    model, x = fk.KANLayer(1, 1, "base"), torch.ones(1, 1)
    fk.export_c(model, tmp_path / f"{stem}.c")
    torch.testing.assert_close(call(tmp_path / f"{stem}.c", x, name, "-O0"), model(x))


class Cauchy(F.Wavelet):
    def formula(self, u):
        return 1 / (1 + u**2)


class Shifted(fk.KAN):
    def forward(self, x):
        return super().forward(x) + 1


def hooked():
    model = fk.KAN([2, 1])
    next(model.blocks()).register_forward_hook(lambda module, inputs, y: 2 * y)
    return model


def spoiled():
    model = fk.KAN([2, 1])
    next(model.blocks()).bias.data.fill_(torch.nan)
    return model


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: fk.KAN([2, 1], Cauchy()), "Cauchy"),
        (lambda: fk.FCKANConv2d(1, 1, 3), "FCKANConv2d"),
        (lambda: nn.Sequential(fk.KAN([2, 1])), "Sequential"),
        (lambda: Shifted([2, 1]), "Shifted"),
        (hooked, "hook on stages.0.branches.0.0"),
        (spoiled, "bias to be finite"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name_and_leaves_the_file(tmp_path, build, named):
    (tmp_path / "net.c").write_text("earlier")
    with pytest.raises((TypeError, ValueError), match=named):
        fk.export_c(build(), tmp_path / "net.c")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
