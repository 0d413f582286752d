"""Find exp(sin πx + y²) in a thousand samples: train, prune, refine, and read off the formula."""

import torch

import fckan_kernels as fk

torch.manual_seed(0)
x, test_x = torch.rand(2, 1000, 2) * 2 - 1
y, test_y = (torch.exp(torch.sin(torch.pi * each[:, :1]) + each[:, 1:] ** 2) for each in (x, test_x))

model = fk.KAN([2, 5, 1])
fk.fit(model, x, y, sparsity=1e-3)  # few edges survive the penalty
model = fk.prune(model, x)
fk.fit_grid(model, x)
fk.refine(model, x, grid_size=20)
fk.fit(model, x, y, steps=20)

with torch.no_grad():
    print(f"test RMSE {(model(test_x) - test_y).square().mean().sqrt():.1e}")
print(fk.formula(model, x, y, names=["x", "y"]))

# Or all of that in one call, on columns in any units.
length, gravity = 0.5 + 2 * torch.rand(500), 2 + 10 * torch.rand(500)
period = 2 * torch.pi * torch.sqrt(length / gravity)
print(fk.discover(torch.stack([length, gravity], dim=1), period, names=["L", "g"]))
