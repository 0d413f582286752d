"""Solve -Δu = f on the square [-1, 1]², with u = 0 on its edge, from the equation alone."""

import math

import torch

from fckan_kernels import KAN


def exact(points):
    return torch.sin(math.pi * points).prod(1)


def source(points):
    return 2 * math.pi**2 * exact(points)


def laplacian(u, points):
    (slopes,) = torch.autograd.grad(u.sum(), points, create_graph=True)
    return sum(torch.autograd.grad(slopes[:, k].sum(), points, create_graph=True)[0][:, k] for k in range(2))


def square(side):
    return torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)


torch.manual_seed(0)
# The loss reads second derivatives, which order 5 keeps smooth.
model = KAN([2, 8, 1], spline_order=5)
inside = square(20).requires_grad_()
edge = square(40)[square(40).abs().amax(1) == 1]
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=500, line_search_fn="strong_wolfe")


def loss():
    optimizer.zero_grad()
    residual = laplacian(model(inside), inside) + source(inside.detach())
    total = 0.01 * residual.square().mean() + model(edge).square().mean()
    total.backward()
    return total


optimizer.step(loss)

with torch.no_grad():
    points = square(101)
    error = (model(points)[:, 0] - exact(points)).norm() / exact(points).norm()
print(f"relative L2 error: {error:.3%}")
