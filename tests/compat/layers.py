"""The layers and backends of the matrix, and the float64 reference that they are held to."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.functions import Basis, BSpline, Wavelet
from fckan_kernels.ops import patches

BACKENDS = ["native", "reference", *["triton"] * torch.cuda.is_available()]
WIDTH = 3


class Bumps(Basis):
    coefficients = 2

    def formula(self, x):
        return torch.stack([torch.tanh(x), torch.sigmoid(x)], dim=-1)


class Ramp(Wavelet):
    def formula(self, u):
        return torch.tanh(u)


def _preset(device=None, dtype=None):
    """Its branches share a norm and a weight."""
    return fk.preset("fc_kan", [WIDTH, 4, 2], functions=("bs", "rbf"), device=device, dtype=dtype)


# For each: how to build it, and the shape of one sample. `nn.Linear` shows that a check asks no more of ours.
LAYERS = {
    "Linear": (lambda **factory: nn.Linear(WIDTH, 2, **factory), (WIDTH,)),
    "FCKANLayer": (lambda **factory: fk.FCKANLayer(WIDTH, 2, **factory), (WIDTH,)),
    "KANLayer": (
        lambda **factory: fk.KANLayer(WIDTH, 2, "rbf", grid_size=[2, 6, 3], base="gelu", **factory),
        (WIDTH,),
    ),
    "FCKAN": (
        lambda **factory: fk.FCKAN(
            [WIDTH, 4, 2], ("morlet", "chebyshev"), "concat_linear", "every_layer", norm="layer", **factory
        ),
        (WIDTH,),
    ),
    "KAN": (
        lambda **factory: fk.KAN([WIDTH, (2, 1), 2], BSpline(uneven=True), learn_grid=True, **factory),
        (WIDTH,),
    ),
    "preset": (_preset, (WIDTH,)),
    "own-function": (lambda **factory: fk.FCKANLayer(WIDTH, 2, (Bumps(), Ramp()), **factory), (WIDTH,)),
    "KANActivation": (lambda **factory: fk.KANActivation(4, 2, **factory), (4,)),
    "rational": (lambda **factory: fk.KANActivation(4, 2, function="rational", **factory), (4,)),
    "FCKANConv1d": (lambda **factory: fk.FCKANConv1d(2, 2, 2, groups=2, **factory), (2, 3)),
    "FCKANConv2d": (lambda **factory: fk.FCKANConv2d(1, 2, 2, stride=2, padding=1, **factory), (1, 2, 3)),
    "tiled-conv": (
        lambda **factory: fk.FCKANConv3d(
            1, 2, (2, 1, 2), padding=(0, 0, 1), padding_mode="skip", learn_grid=True, **factory
        ),
        (1, 3, 1, 2),
    ),
}


def device_of(backend):
    return "cuda" if backend == "triton" else "cpu"


class Case:
    """One kind of layer on one backend."""

    def __init__(self, name, backend):
        self.name, self.backend, self.device = name, backend, device_of(backend)
        self.build, self.sample = LAYERS[name]

    @contextmanager
    def active(self):
        with fk.use_backend(self.backend), pytest.MonkeyPatch.context() as patch:
            if self.name == "tiled-conv":  # a learned grid on a large image, at a small size
                for name in ("CPU_TILE", "ACCELERATOR_TILE"):
                    patch.setattr(patches, name, 16 * (self.backend == "reference"))
                patch.setattr(patches, "MIN_PATCHES", 3)
            yield self

    def layer(self, dtype=torch.float64):
        layer = self.build(device=self.device, dtype=dtype)
        with torch.no_grad():
            for parameter in layer.parameters():  # ones and zeros would hide a swapped argument
                parameter.add_(0.1 * torch.randn_like(parameter))
        return layer

    def input(self, rows=4, dtype=torch.float64):
        return torch.randn(rows, *self.sample, device=self.device).to(dtype)


def outputs_and_gradients(layer, x, run=None):
    """The output, then the gradients of a loss for `x` and each trained parameter."""
    x = x.detach().requires_grad_()
    y = (layer if run is None else run)(x)
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    return [y.detach(), *torch.autograd.grad(y.double().sin().sum(), [x, *trained])]


def exact(compute, layer, x):
    """`compute(layer, x)` in float64 on the reference."""
    with fk.use_backend("reference"):
        return compute(copy.deepcopy(layer).double(), x.double())


def assert_near(actual, expected, share=1e-10):
    """Each tensor is within `share` of its expected counterpart's largest value."""
    pairs = [(actual, expected)] if torch.is_tensor(actual) else zip(actual, expected, strict=True)
    for found, wanted in pairs:
        largest = wanted.detach().double().abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=share * largest + 1e-14)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def costly(*names, reference=()):
    """Leave a row to `-m slow`, except for `names` on the kernels and `reference` on the reference."""

    def decorate(test):
        test.usual = lambda name, backend: name in (reference if backend == "reference" else names)
        return test

    return decorate


def cpu_only(test):
    """For a row that needs what one GPU cannot give: a fork, or a GPU for each process."""
    test.cpu_only = True
    return test
