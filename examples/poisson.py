"""Solve -Δu = f on the square [-1, 1]², with u = 0 on its edge, from the equation alone."""

import math

import torch

import fckan_kernels as fk


def exact(points):
    return torch.sin(math.pi * points).prod(1)


def gradient(values, points):
    return torch.autograd.grad(values.sum(), points, create_graph=True)[0]


def poisson(u, points):
    slopes = gradient(u, points)
    laplacian = sum(gradient(slopes[:, k], points)[:, k] for k in range(2))
    return laplacian / (2 * math.pi**2) + exact(points)  # f = 2π² · exact; dividing gives it u's size


def square(side):
    return torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)


torch.manual_seed(0)
# The residual reads second derivatives, which a high order keeps smooth.
model = fk.KAN([2, 6, 1], grid_size=10, spline_order=7)
edge = square(40)[square(40).abs().amax(1) == 1]
print(fk.solve(model, [(square(24), poisson), (edge, lambda u, points: u)], steps=50))

with torch.no_grad():
    points = square(101)
    error = (model(points)[:, 0] - exact(points)).norm() / exact(points).norm()
print(f"relative L2 error: {error:.1e}")
