"""Models and data that the analysis tests share."""

import torch

from fckan_kernels.functions import Basis

GRIDS = ["bs", "rbf", "rswaf", "relu"]
NO_GRID = ["base", "chebyshev", "legendre", "fourier", "dog", "mexican_hat", "morlet", "shannon", "meyer"]


class Monomials(Basis):
    coefficients = 3

    def formula(self, x):
        return torch.stack([x, x**2, x**3], dim=-1)


@torch.no_grad()
def shaken(model, amount=0.1):
    """`model` with no parameter left at a special starting value."""
    for parameter in model.parameters():
        parameter.add_(amount * torch.randn_like(parameter))
    return model


def trained(model, x, y, steps=150, penalty=None):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        ((model(x) - y).square().mean() + (penalty(model, x) if penalty else 0)).backward()
        optimizer.step()
    return model


def change(after, before):
    return float(
        (after.detach().double() - before.detach().double()).abs().max() / before.detach().abs().max()
    )


def misfit(model, x, y):
    """Each output's root mean square error, as a share of its spread."""
    return ((model(x).detach() - y).square().mean(0).sqrt() / y.std(0)).tolist()


def snapshot(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def unchanged(model, state):
    now = model.state_dict()
    return now.keys() == state.keys() and all(torch.equal(now[name], state[name]) for name in state)
