import torch

import fckan_kernels as fk


def uniform(rows, columns, low=-1.0, high=1.0):
    return low + (high - low) * torch.rand(rows, columns, dtype=torch.float64)


def fitted(widths, x, y, sparsity=0.0, **options):
    model = fk.KAN(widths, dtype=torch.float64, **options)
    fk.fit(model, x, y, sparsity=sparsity, steps=60)
    return model


@torch.no_grad()
def shaken(model, size=0.2):
    """`model` in float64 and eval mode, with nothing left at a value that could hide a mistake."""
    model = model.double().eval()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.is_floating_point() and not name.endswith(("points", "bounds")):
            tensor.add_(size * (torch.rand_like(tensor) - 0.5))
    return model
