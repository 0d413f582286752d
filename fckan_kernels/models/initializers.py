"""How the published models start their weights."""

import math

import torch
from torch import Tensor, nn

from ..functions import BSpline
from ..nn.init import INITIALIZERS, TermWeights, assign, uniform_, unit_noise


def like_linear(term: TermWeights) -> None:
    """As `nn.Linear` starts, with a fan-in of inputs times coefficients."""
    for weight in (term.weight, term.base_weight, term.scaler):
        if weight is not None:
            uniform_(weight, term.spec.gain / math.sqrt(3 * weight.numel() / term.out_features))


def _weight(term: TermWeights) -> Tensor:
    assert term.weight is not None
    return term.weight


def fast_kan(term: TermWeights) -> None:
    nn.init.trunc_normal_(_weight(term), std=0.1 * term.spec.gain)


def xavier(term: TermWeights) -> None:
    fan_in = _weight(term).numel() / term.out_features
    uniform_(_weight(term), term.spec.gain * math.sqrt(2 / (fan_in + term.out_features)))


def cheby_kan(term: TermWeights) -> None:
    _weight(term).normal_(std=term.spec.gain * term.out_features / _weight(term).numel())


def hamming(term: TermWeights) -> None:
    """`like_linear`, times the window that Wav-KAN lays over the inputs of its Shannon wavelet."""
    window = torch.hamming_window(term.in_features, periodic=False, device=_weight(term).device)
    weight = unit_noise(window, term.in_features, term.out_features) / math.sqrt(3 * term.in_features)
    assign(_weight(term), term.spec.gain * window[:, None] * weight)


def _through_noise(term: TermWeights, amplitude: float) -> None:
    """Set the splines of least norm through uniform noise of `±amplitude / grid_size` at the grid points."""
    function, weight = term.function, _weight(term)
    assert isinstance(function, BSpline)
    function = function.for_hidden_inputs()
    size, order, grid = function.largest_size, function.spline_order, function.initial_grid(1)
    values = function.on_grid(function.knots(grid)[0, order:-order, None], grid)[:, 0]
    noise = unit_noise(weight, term.in_features, size + 1, term.out_features) / math.sqrt(3)
    assign(weight, torch.linalg.pinv(values).to(noise) @ noise * (term.spec.gain * amplitude / size))


def efficient_kan(term: TermWeights) -> None:
    like_linear(term)
    _through_noise(term, 0.05)


def pykan(term: TermWeights) -> None:
    like_linear(term)
    _through_noise(term, 0.15)
    if term.scaler is not None:
        term.scaler.fill_(1 / math.sqrt(term.in_features))


INITIALIZERS.update(
    linear=like_linear,
    xavier=xavier,
    hamming=hamming,
    fast_kan=fast_kan,
    cheby_kan=cheby_kan,
    efficient_kan=efficient_kan,
    pykan=pykan,
)
