"""Functions as a user would write them."""

import torch

from fckan_kernels.functions import Basis, Wavelet


class Steps(Basis):
    def __init__(self, count=5):
        self.coefficients = count

    def settings(self):
        return {"count": self.coefficients}

    def formula(self, x):
        centres = torch.linspace(-1, 1, self.coefficients, device=x.device, dtype=x.dtype)
        return torch.tanh(2 * (x[..., None] - centres))


class Cauchy(Wavelet):
    def formula(self, u):
        return u / (1 + u**2)
