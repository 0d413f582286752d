"""States in each library's layout, and what that library computes from them, in NumPy."""

import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open

from .. import formulas

GOLDEN = sorted((Path(__file__).parent / "golden").glob("*.safetensors"))


def golden(name):
    """`(state, source, options, the other tensors)`."""
    with safe_open(GOLDEN[0].with_stem(name), "pt") as file:
        keys, metadata = file.keys(), file.metadata()
        tensors = {key: file.get_tensor(key).clone() for key in keys}
    state = {key[6:]: tensors.pop(key) for key in list(tensors) if key.startswith("state/")}
    return state, metadata["source"], json.loads(metadata["options"]), tensors


def _random_layer(source, i, o, size, order, reach, uneven):
    n, draw = size + order, lambda *shape: torch.randn(shape) / 2
    knots = (torch.arange(-order, n + 1) * (2 * reach / size) - reach).repeat(i, 1)
    if uneven:
        knots += (torch.rand_like(knots) - 0.5) * reach / size
    norm = {"layernorm.weight": 1 + draw(i), "layernorm.bias": draw(i)}
    radial = norm | {"rbf.grid": torch.linspace(-reach, reach, n)}
    shifts = {"scale": (0.5 + torch.rand(o, i)) * draw(o, i).sign(), "translation": draw(o, i)}
    bsrbf = radial | {"grid": knots, "base_weight": draw(o, i), "spline_weight": draw(o, i * n)}
    radial = radial | {"spline_linear.weight": draw(o, i * n)}
    statistics = {"bn.running_mean": draw(o), "bn.running_var": 0.5 + torch.rand(o)}
    batch_norm = {"bn.weight": draw(o), "bn.bias": draw(o), "bn.num_batches_tracked": torch.tensor(7)}
    efficient = {"grid": knots, "base_weight": draw(o, i), "spline_weight": draw(o, i, n)}
    pykan = {"grid": knots, "coef": draw(i, o, n), "scale_base": draw(i, o), "scale_sp": draw(i, o)}
    return {
        "fc_kan": bsrbf | shifts,
        "bsrbf_kan": bsrbf,
        "fast_kan": radial | {"base_linear.weight": draw(o, i), "base_linear.bias": draw(o)},
        "faster_kan": radial | {"rbf.inv_denominator": torch.tensor(0.7)},
        "efficient_kan": efficient | {"spline_scaler": draw(o, i)},
        "mlp": norm | {"base_weight": draw(o, i)},
        "wav_kan": shifts | statistics | batch_norm | {"wavelet_weights": draw(o, i), "weight1": draw(o, i)},
        "pykan": pykan | {"mask": (torch.rand(i, o) > 0.3).float()},
        "cheby_kan": {"cheby_coeffs": draw(i, o, size), "arange": torch.arange(size)},
    }[source]


def random_state(source, widths, size=5, order=3, reach=1.0, uneven=False, branches=2, products=0):
    state = {}
    for depth, (i, o) in enumerate(pairwise(widths)):
        layer = _random_layer(source, i, o + products, size, order, reach, uneven)
        state |= {f"{'act_fun' if source == 'pykan' else 'layers'}.{depth}.{k}": v for k, v in layer.items()}
        if source == "pykan":
            state[f"symbolic_fun.{depth}.mask"] = torch.zeros(o + products, i)
            state[f"symbolic_fun.{depth}.affine"] = torch.zeros(o + products, i, 4)
            for name in ("scale", "bias"):
                state[f"subnode_{name}_{depth}"] = torch.randn(o + products)
                state[f"node_{name}_{depth}"] = torch.randn(o)
    if source == "fc_kan":
        state["concat_weight"] = torch.randn(widths[-1], branches * widths[-1])
    return state


def _normalized(p, x):
    if "layernorm.weight" not in p:
        return x
    standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    return standard * p["layernorm.weight"] + p["layernorm.bias"]


def _splines(p, x, n):
    order = p["grid"].shape[1] - n - 1
    return np.stack([formulas.splines(x[:, i], knots, order) for i, knots in enumerate(p["grid"])], axis=1)


def _gaussians(p, x, denominator):
    centres = p["rbf.grid"]
    return formulas.gaussians(x, centres, denominator or (centres[-1] - centres[0]) / (len(centres) - 1))


def _mapped(values, weight):
    return values.reshape(len(values), -1) @ weight.reshape(len(weight), -1).T


def _wavelets(p, x, name, weight):
    return (weight * formulas.WAVELETS[name]((x[:, None] - p["translation"]) / p["scale"])).sum(2)


def _layer(
    kind,
    p,
    x,
    base=formulas.silu,
    denominator=None,
    wavelet=None,
    use_inv_denominator=False,
    cuda_version=False,
):
    z = _normalized(p, x)
    match kind:
        case "bs":
            return _mapped(_splines(p, z, len(p["rbf.grid"])), p["spline_weight"])
        case "rbf":
            return _mapped(_gaussians(p, z, denominator), p["spline_weight"])
        case "dog":
            return _wavelets(p, z, "dog", p["base_weight"])
        case "base":
            return _mapped(base(z), p["base_weight"])
        case "bsrbf_kan":
            return sum(_layer(name, p, x, base, denominator) for name in ("bs", "rbf", "base"))
        case "fast_kan":
            y = _mapped(_gaussians(p, z, denominator), p["spline_linear.weight"])
            if "base_linear.weight" in p:
                y += _mapped(base(x), p["base_linear.weight"]) + p["base_linear.bias"]
            return y
        case "faster_kan":
            width = 1 / p["rbf.inv_denominator"] if use_inv_denominator or cuda_version else 1
            values = formulas.switches(z, p["rbf.grid"], width)
            return _mapped(values.transpose(0, 2, 1) if cuda_version else values, p["spline_linear.weight"])
        case "efficient_kan":
            weight = p["spline_weight"] * p.get("spline_scaler", np.ones(1))[..., None]
            return _mapped(_splines(p, x, weight.shape[2]), weight) + _mapped(base(x), p["base_weight"])
        case "mlp":
            return base(_mapped(z, p["base_weight"]))
        case "wav_kan":
            window = np.hamming(x.shape[1]) if wavelet == "shannon" else 1
            y = _wavelets(p, x, wavelet, p["wavelet_weights"] * window) - p["bn.running_mean"]
            return y / np.sqrt(p["bn.running_var"] + 1e-5) * p["bn.weight"] + p["bn.bias"]
        case "pykan":
            curves = np.einsum("big,iog->bio", _splines(p, x, p["coef"].shape[2]), p["coef"])
            return (p["mask"] * (p["scale_base"] * base(x)[..., None] + p["scale_sp"] * curves)).sum(1)
    values = np.cos(np.arccos(np.tanh(x))[..., None] * p["arange"])
    return np.einsum("big,iog->bo", values, p["cheby_coeffs"])


def _pykan_nodes(state, depth, y):
    y = state[f"subnode_scale_{depth}"] * y + state[f"subnode_bias_{depth}"]
    sums = 2 * len(state[f"node_scale_{depth}"]) - y.shape[1]
    y = np.concatenate([y[:, :sums], y[:, sums:].reshape(len(y), -1, 2).prod(2)], axis=1)
    return state[f"node_scale_{depth}"] * y + state[f"node_bias_{depth}"]


def their_output(state, source, x, functions=None, combine=None, **settings):
    state, layers = {key: value.double().numpy() for key, value in state.items()}, {}
    for key, value in state.items():
        if match := re.fullmatch(r"(?:layers|act_fun)\.(\d+)\.(.*)", key):
            layers.setdefault(int(match[1]), {})[match[2]] = value

    def branch(kind):
        y = x.double().numpy()
        for depth, layer in sorted(layers.items()) or [(None, state)]:
            y = _layer(kind, layer, y, **settings)
            y = _pykan_nodes(state, depth, y) if f"node_scale_{depth}" in state else y
        return y

    outputs = np.stack([branch(kind) for kind in functions or [source]])
    if len(outputs) == 1:
        return torch.tensor(outputs[0])
    if combine == "concat_linear":
        return torch.tensor(formulas.COMBINERS["concat"](outputs) @ state["concat_weight"].T)
    return torch.tensor(formulas.COMBINERS[combine](outputs))
