"""Rows of the matrix: inputs of every layout, size and value."""

import torch
from torch.autograd import grad

from .layers import WIDTH, assert_identical, assert_near, exact, outputs_and_gradients


def layouts(tensor):
    """Permuted, sliced, misaligned, expanded and lazily negated tensors of this shape."""
    backwards = list(reversed(range(tensor.dim())))
    yield tensor.permute(backwards).contiguous().permute(backwards)
    yield torch.stack([tensor, tensor + 1], dim=-1)[..., 0]
    yield torch.cat([tensor, tensor], dim=-1)[..., 1 : 1 + tensor.shape[-1]]
    yield torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)
    yield tensor[:1].expand_as(tensor)
    yield tensor[..., :1].expand_as(tensor)
    yield torch.complex(tensor, tensor).conj().imag


def test_layouts(case):
    """Permuted, sliced, expanded and misaligned inputs and gradients"""

    def run(layer, x, incoming):
        y = layer(x.requires_grad_())
        return y, *grad(y, [x, *layer.parameters()], incoming)

    layer, example = case.layer(), case.input(5)
    for x, incoming in zip(layouts(example), layouts(layer(example).detach()), strict=True):
        plain = (torch.empty(each.shape).to(each).copy_(each) for each in (x, incoming))
        assert_near(run(layer, x.detach(), incoming), run(layer, *plain))


def test_strided_parameters(case):
    """Parameters that are views"""
    layer, x = case.layer(), case.input()
    expected = outputs_and_gradients(layer, x)
    for parameter in layer.parameters():
        parameter.data = torch.stack([parameter.data] * 2, dim=-1)[..., 1]
    assert_near(outputs_and_gradients(layer, x), expected)


def test_gradient_without_memory(case):
    """The all-zero gradient that `sgn` hands back"""
    layer, x = case.layer(), case.input().requires_grad_()
    assert not any(each.any() for each in grad(layer(x).sgn().sum(), [x, *layer.parameters()]))


def test_one_sample(case):
    """One unbatched sample, and a batch of one"""
    layer, x = case.layer(), case.input(1)
    y, grad_x, *others = exact(outputs_and_gradients, layer, x)
    assert_near(outputs_and_gradients(layer, x), [y, grad_x, *others])
    assert_near(outputs_and_gradients(layer, x[0]), [y[0], grad_x[0], *others])


def test_empty_batch(case):
    """An empty batch, which gives zero gradients"""
    layer, x = case.layer(), case.input(0)
    y, grad_x, *others = outputs_and_gradients(layer, x)
    assert (y.shape, grad_x.shape) == ((0, *layer(case.input()).shape[1:]), x.shape)
    assert_identical(others, [torch.zeros_like(parameter) for parameter in layer.parameters()])


def test_nan_stays_in_its_row(case):
    """A NaN makes its own row NaN, and no other"""
    layer, x = case.layer(torch.float32), case.input(37, torch.float32)
    clean = outputs_and_gradients(layer, x)
    x[5].view(-1)[1] = torch.nan
    y, grad_x, *_ = outputs_and_gradients(layer, x)
    others = torch.arange(37) != 5
    assert y[5].isnan().all() if case.sample == (WIDTH,) else y[5].isnan().any()
    assert_identical([y[others], grad_x[others]], [clean[0][others], clean[1][others]])


def test_repeats(case):
    """Results repeat bit for bit, and draw no random numbers"""
    layer, x = case.layer(torch.float32), case.input(30 if case.name == "tiled-conv" else 3000, torch.float32)
    generator = torch.get_rng_state()
    assert_identical(outputs_and_gradients(layer, x), outputs_and_gradients(layer, x))
    assert_identical(torch.get_rng_state(), generator)
