"""Draw the pictures of analysis.md: python docs/draw_plots.py"""

from pathlib import Path

import torch
from sklearn.datasets import load_diabetes

import fckan_kernels as fk

IMAGES = Path(__file__).parent / "images"


def train(model, x, y, penalty, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        ((model(x) - y).square().mean() + penalty * fk.regularization(model, x)).backward()
        optimizer.step()
        schedule.step()
    return model


torch.manual_seed(0)
x = 2 * torch.rand(1000, 2) - 1
y = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
model = fk.KAN([2, 5, 1])
fk.fit(model, x, y, sparsity=1e-3)
fk.plot(fk.prune(model, x), x, ["x", "y"], ["exp(sin πx + y²)"]).savefig(IMAGES / "plot_pruned.png")

table = load_diabetes()
x, y = (torch.tensor(each).float().view(len(each), -1) for each in (table.data, table.target))
x, y = ((each - each.mean(0)) / (2 * each.std(0)) for each in (x, y))
model = fk.prune(train(fk.FCKAN([10, 4, 1]), x, y, 1e-2, 1000), x)
fk.plot(model, x, table.feature_names, ["progression"], max_edges=4).savefig(IMAGES / "plot_branches.png")
