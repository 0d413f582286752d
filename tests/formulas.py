"""The functions and combiners stated again, with NumPy and SciPy and none of the package's code."""

import numpy as np
from scipy import interpolate, special


def silu(x):
    return x * special.expit(x)


def gelu(x):
    return x * special.ndtr(x)


def even_knots(size, order, low, high):
    return low + (high - low) / size * np.arange(-order, size + order + 1)


def splines(x, knots, order, derivative=0):
    """`[points]` to `[points, curves]`."""
    curves = [
        interpolate.BSpline.basis_element(knots[g : g + order + 2], extrapolate=False)(x, derivative)
        for g in range(len(knots) - order - 1)
    ]
    return np.nan_to_num(np.stack(curves, axis=-1))


def bumps(x, knots, order):
    x, start, end = x[..., None], knots[: -order - 1], knots[order + 1 :]
    return (np.maximum(end - x, 0) * np.maximum(x - start, 0)) ** 2 * 16 / (end - start) ** 4


def gaussians(x, centres, width):
    return np.exp(-(((x[..., None] - centres) / width) ** 2))


def switches(x, centres, width):
    return np.cosh((x[..., None] - centres) / width) ** -2.0


def meyer(u):
    v = np.abs(u)
    ramp = special.betainc(4, 4, np.clip(2 * v - 1, 0, 1))
    return np.where(v < 1, np.sin(np.pi * v) * np.cos(np.pi / 2 * ramp), 0)


WAVELETS = {
    "dog": lambda u: -u * np.exp(-u * u / 2),
    "mexican_hat": lambda u: 2 / np.sqrt(3 * np.sqrt(np.pi)) * (u * u - 1) * np.exp(-u * u / 2),
    "morlet": lambda u: np.exp(5j * u - u * u / 2).real,
    "shannon": lambda u: np.sinc(u / np.pi),
    "meyer": meyer,
}

# Of the branches' outputs, stacked along the first axis.
COMBINERS = {
    "sum": lambda o: o.sum(0),
    "mean": lambda o: o.mean(0),
    "product": lambda o: o.prod(0),
    "sum_product": lambda o: o.sum(0) + o.prod(0),
    "quadratic": lambda o: o.sum(0) + o.prod(0) + (o**2).sum(0),
    "cubic": lambda o: (o.sum(0) + o.prod(0) + (o**2).sum(0)) * o.sum(0),
    "min": lambda o: o.min(0),
    "max": lambda o: o.max(0),
    "concat": lambda o: np.concatenate(o, axis=-1),
}
