"""One part of a convolution; `reference.convolution` defines the operator."""

import torch

from ...functions import Wavelet
from ...functions.base import MIN_SCALE
from ..convolution import Call, Convolution
from ._kernels import WAVELETS
from .launch import basis_settings, select


def _run_part(call: Call) -> None:
    kernels, function = select(call.dtype)[0], call.function
    axes, grads = [axis[:8] for axis in call.part], list(call.grad_weights)
    image = axes, call.skip, torch.get_num_threads(), call.image, call.y, call.grad_y, call.grad_image
    if isinstance(function, Wavelet):
        kernels.convolve_wavelets(image, WAVELETS[function.name], MIN_SCALE, *call.weights, grads)
    else:
        kernels.convolve_basis(image, *basis_settings(function), *call.weights, call.grid, grads)


forward, backward = Convolution(_run_part).forward, Convolution(_run_part).backward
