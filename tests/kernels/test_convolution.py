import math
import random

import pytest
import torch

from fckan_kernels.backends import convolution
from fckan_kernels.backends.window import Costs, Window, parts, reads, shifts, taps_of
from fckan_kernels.functions import BSpline, GridBasis, SiLU, Wavelet, resolve

from .harness import BF16, F32, F64, INTERPRETED, assert_same_bits, label, large

SAME = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))


def make(function, window=SAME, image=(2, 3, 4, 5), outputs=2, groups=1, dtype=F32):
    """The arguments of both passes."""
    function, inputs = resolve(function), image[1] // groups * math.prod(window.size)

    def draw(*size):
        return torch.randn(size, dtype=F64).to(dtype)

    if isinstance(function, Wavelet):
        weight, spread, translation = draw(3, groups, inputs, outputs)
        tensors = [weight, spread + 0.4 * spread.sign(), translation]
    else:
        grid = function.initial_grid(inputs).float() if isinstance(function, GridBasis) else None
        weight = None if type(function) is SiLU else draw(groups, inputs, function.coefficients, outputs)
        tensors = [weight, draw(groups, inputs, outputs), None if grid is None else grid.repeat(groups, 1, 1)]
    x, grad = draw(*image), draw(groups, math.prod(window.positions(image)), outputs)
    return (
        ["convolution.forward", x, tensors, draw(groups, outputs), function, window, dtype],
        ["convolution.backward", grad, x, tensors, function, window, True, True],
    )


def check(target, passes, **options):
    return [result for arguments in passes for result in target.check(*arguments, **options)]


def random_window(draw, axes):
    size, stride, dilation = ([draw.randint(1, most) for _ in range(axes)] for most in (5 - axes, 3, 2))
    margins = [(draw.randint(0, 3), draw.randint(0, 3)) for _ in range(axes)]
    window = Window(*map(tuple, (size, stride, dilation, margins)), skip=draw.random() < 0.5)
    return window, [
        max(window.span(k) - sum(margins[k]), 1) + draw.randint(0, 7 - 2 * axes) for k in range(axes)
    ]


@pytest.mark.parametrize(
    "name", ["bs", "rbf", "base", "dog", large("chebyshev"), large("relu"), large("meyer")]
)
def test_each_kind_of_function_matches_the_reference(target, name):
    check(target, make(name))


@pytest.mark.parametrize("seed", [*range(6), *map(large, range(6, 40))])
def test_any_window_matches_with_any_choice_of_parts(target, seed, monkeypatch):
    draw = random.Random(seed)
    window, axes = random_window(draw, 1 + seed % 3)
    costs = draw.choice([Costs(1e6, 0), Costs(1e6, 0), Costs(3, 1), None])
    monkeypatch.setattr(convolution, "parts", lambda *arguments: parts(*arguments[:-1], costs))
    groups, channels, outputs = draw.choice([(1, 2, 3), (2, 1, 1)] + [(1, 19, 21), (1, 3, 1)] * (seed >= 6))
    image = (draw.randint(1, 2), groups * channels, *axes)
    check(target, make(draw.choice(["bs", "dog"]), window, image, outputs, groups, F64))


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_hold_each_tap_once(seed):
    window, axes = random_window(random.Random(seed), 1 + seed % 3)
    seen = torch.zeros(1, math.prod(window.size), 1)
    for part in parts(window, (1, 1, *axes), 1, 1, Costs(1e6, 0)):
        taps_of(seen, window, part).add_(1)
    assert (seen == 1).all()


def test_shifts_serve_unless_most_would_land_outside_the_result():
    def reads_and_shifts(window, side):
        found = parts(window, (8, 16, side, side), 16, 16, convolution.BASIS_COSTS)
        return [(reads(part), shifts(part)) for part in found]

    assert reads_and_shifts(SAME, 8) == [(1, 9)]
    assert reads_and_shifts(Window((7, 7), (1, 1), (1, 1)), 7) == [(49, 1)]
    assert reads_and_shifts(Window((4, 4), (4, 4), (1, 1)), 32) == [(16, 1)]


@pytest.mark.parametrize("costs", [convolution.BASIS_COSTS, convolution.WAVELET_COSTS])
def test_a_wide_layer_reorders_its_weights_only_for_many_points(costs):
    found = [parts(SAME, (batch, 128, 4, 4), 128, 128, costs) for batch in (1, 256)]
    assert [shifts(part) for (part,) in found] == [1, 9]


@pytest.mark.parametrize(
    ("image", "outputs", "groups"),
    [
        large((5, 3, 33, 31), 16, 1),
        large((1, 4, 90, 47), 5, 1),
        large((3, 40, 9, 9), 70, 1),
        large((3, 16, 20, 20), 1, 16),
        large((2, 1, 70, 61), 1, 1),
    ],
    ids=label,
)
@pytest.mark.parametrize("name", ["bs", "dog"])
def test_images_of_many_blocks_match_and_repeat_on_several_threads(target, name, image, outputs, groups):
    passes, before = make(name, SAME, image, outputs, groups), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_same_bits(check(target, passes), [each for one in passes for each in target.call(*one)])
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(not INTERPRETED, reason="only Triton cuts an image into boxes")
def test_boxes_add_up_to_the_whole(target, monkeypatch):
    monkeypatch.setattr(target.backend.convolution, "MAX_ELEMENTS", 90)
    check(target, make("rbf", Window((3, 2), (1, 2), (1, 1), ((1, 1), (1, 0)), True), (2, 2, 4, 3)))


def test_taps_may_have_grids_of_their_own(target):
    passes = make(BSpline(uneven=True))
    passes[0][2][2][0, 4] += 0.25
    check(target, passes)


def test_half_precision_matches(target):
    check(target, make("bs", dtype=BF16))


@pytest.mark.parametrize("layout", ["transposed", large("sliced"), large("misaligned")])
def test_any_strides_match(target, layout):
    check(target, make("bs"), layout=layout)


@pytest.mark.parametrize("needs", [(True, False), (False, True)], ids=label)
def test_only_the_needed_gradients_come_back(target, needs):
    target.check(*make("bs")[1][:-2], *needs)


def test_an_empty_batch_gives_zero_gradients(target):
    check(target, make("dog", image=(0, 3, 4, 5)))
