"""The rival for tiny networks: a whole epoch of AdamW as one program that JAX compiles."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from .rivals import HIGH, LOW

INTERVALS, CURVES = 5, 8
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def _spline_layer(layer: Any, x: Any) -> Any:
    distance = jnp.abs(((x - LOW) * (INTERVALS / (HIGH - LOW)))[..., None] - (jnp.arange(CURVES) - 1))
    basis = (jax.nn.relu(2 - distance) ** 3 - 4 * jax.nn.relu(1 - distance) ** 3) / 6
    return basis.reshape(len(x), -1) @ layer["weight"] + jax.nn.silu(x) @ layer["base"] + layer["bias"]


def _wavelet_layer(layer: Any, x: Any) -> Any:
    u = (x[..., None] - layer["translation"]) / layer["scale"]
    return (layer["weight"] * -u * jnp.exp(-0.5 * u**2)).sum(1) + layer["bias"]


def _network(parameters: Any, x: Any) -> Any:
    """`KAN`, or the default `FCKAN` if it has wavelets."""
    a = b = x
    for layer in parameters["splines"]:
        a = _spline_layer(layer, a)
    if "wavelets" not in parameters:
        return a
    for layer in parameters["wavelets"]:
        b = _wavelet_layer(layer, b)
    mix = parameters["mix"]
    return mix[0] * (a + b) + mix[1] * a * b + mix[2] * (a * a + b * b)


def _start(kind: str, widths: list[int]) -> Any:
    random, pairs = np.random.default_rng(0), list(itertools.pairwise(widths))

    def weight(rows: int, columns: int) -> Any:
        return random.normal(size=(rows, columns)) / np.sqrt(3 * rows)

    found: Any = {
        "splines": [
            {"weight": weight(CURVES * i, o), "base": weight(i, o), "bias": np.zeros(o)} for i, o in pairs
        ]
    }
    if kind == "FCKAN":
        found["mix"] = np.ones((3, widths[-1]))
        found["wavelets"] = [
            {
                "weight": weight(i, o),
                "scale": np.ones((i, o)),
                "translation": np.zeros((i, o)),
                "bias": np.zeros(o),
            }
            for i, o in pairs
        ]
    return jax.tree.map(lambda each: jnp.asarray(each, jnp.float32), found)


def jax_epoch(
    kind: str, widths: list[int], x: np.ndarray, y: np.ndarray, batch: int, rate: float
) -> Callable[[], Any]:
    """Each call trains for an epoch on the squared error. NumPy shuffles, which it does faster than JAX."""

    def step(state: Any, rows: Any) -> Any:
        parameters, means, squares, count = state
        loss, grads = jax.value_and_grad(lambda p: jnp.mean((_network(p, rows[0]) - rows[1]) ** 2))(
            parameters
        )
        means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, means, grads)
        squares = jax.tree.map(lambda s, g: BETA2 * s + (1 - BETA2) * g * g, squares, grads)
        first, second = 1 - BETA1 ** (count + 1), 1 - BETA2 ** (count + 1)
        parameters = jax.tree.map(
            lambda p, m, s: p - rate * (m / first) / (jnp.sqrt(s / second) + EPSILON),
            parameters,
            means,
            squares,
        )
        return (parameters, means, squares, count + 1), loss

    def whole(state: Any, inputs: Any, targets: Any, order: Any) -> Any:
        state, losses = jax.lax.scan(step, state, (inputs[order], targets[order]))
        return state, losses.mean()

    compiled, start = jax.jit(whole, donate_argnums=0), _start(kind, widths)
    state = start, jax.tree.map(jnp.zeros_like, start), jax.tree.map(jnp.zeros_like, start), jnp.float32(0)
    inputs, targets, random = jnp.asarray(x), jnp.asarray(y), np.random.default_rng(0)

    def epoch() -> Any:
        nonlocal state
        state, loss = compiled(
            state, inputs, targets, random.permutation(len(x)).astype(np.int32).reshape(-1, batch)
        )
        return loss.block_until_ready()

    return epoch
