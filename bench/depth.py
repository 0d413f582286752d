"""How deep networks of single layers train on scikit-learn's digits, beside those of ordinary layers.

    python -m bench.depth [--networks NAME ...] [--layers NAME ...] [--seeds 1] [--output FILE]

It prints a table of test accuracies for each network, and `--output` adds every case to a JSON file.

| Network | Has |
| --- | --- |
| `pre-norm` | 12 residual blocks of norm, layer, norm, layer. An ordinary layer has a ReLU before it. |
| `basic` | 12 of ResNet's blocks: layer, norm, ReLU, layer, norm, the sum, ReLU |
| `plain` | 2 or 12 layers with no norm and no skip, beside the same from the start of whole networks |
| `conv` | `bench.resnet`'s network with 12 blocks. It is slow, so name a few layers. |

A layer is `default`, a function's name for a `KANLayer`, or a name and ` alone` for one with no base term.
"""

import argparse
import functools
import itertools
import json
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import fckan_kernels as fk
from fckan_kernels.experiments.tables import markdown
from fckan_kernels.functions import BUILT_IN, GridBasis

from .resnet import BATCH, accuracy, as_images, resnet, train

WIDTH, BLOCKS = 32, 12
FUNCTIONS = [name for name in BUILT_IN if name != "linear"]
# `FCKANLayer` and the convolutions give these functions no base term.
GRIDLESS = [n for n in FUNCTIONS if n not in ("base", "gelu") and not issubclass(BUILT_IN[n], GridBasis)]
LAYERS = ["ordinary", "default", *FUNCTIONS, *(f"{name} alone" for name in GRIDLESS)]
NORMS = {"BatchNorm": nn.BatchNorm1d, "LayerNorm": nn.LayerNorm}
OPTIMIZERS = {
    "Adam": functools.partial(torch.optim.Adam, lr=3e-3, fused=True),
    "SGD": functools.partial(torch.optim.SGD, lr=0.03, momentum=0.9, fused=True),
}


def dense(layer, inputs=WIDTH, outputs=WIDTH, start="layer"):
    if layer == "ordinary":
        return nn.Linear(inputs, outputs)
    options = {} if layer == "default" else {"functions": layer.removesuffix(" alone")}
    if layer in FUNCTIONS:
        return fk.KANLayer(inputs, outputs, layer) if start == "layer" else fk.KAN([inputs, outputs], layer)
    return (
        fk.FCKANLayer(inputs, outputs, **options)
        if start == "layer"
        else fk.FCKAN([inputs, outputs], **options)
    )


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def pre_norm(layer, norm):
    def half():
        return NORMS[norm](WIDTH), nn.ReLU() if layer == "ordinary" else nn.Identity(), dense(layer)

    blocks = (Residual(*half(), *half()) for _ in range(BLOCKS))
    return nn.Sequential(nn.Linear(64, WIDTH), *blocks, NORMS[norm](WIDTH), nn.Linear(WIDTH, 10))


def basic(layer, norm):
    layers = [nn.Linear(64, WIDTH), NORMS[norm](WIDTH), nn.ReLU()]
    for _ in range(BLOCKS):
        layers += [Residual(dense(layer), NORMS[norm](WIDTH), nn.ReLU(), dense(layer), NORMS[norm](WIDTH))]
        layers += [nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, 10))


def plain(layer, variant):
    depth, _, start = variant.split()[:3]
    widths = [64, *[WIDTH] * (int(depth) - 1), 10]
    return nn.Sequential(*(dense(layer, *pair, start) for pair in itertools.pairwise(widths)))


def conv(layer, _):
    name = layer.removesuffix(" alone")
    functions = (name, "base") if layer in GRIDLESS else ("dog", "bs") if layer == "default" else name
    kind = nn.Conv2d if layer == "ordinary" else functools.partial(fk.FCKANConv2d, functions=functions)
    return resnet(kind, [8, 16, 16], BLOCKS // 3)


# For each network: how to build it, its variants, and its epochs.
NETWORKS = {
    "pre-norm": (pre_norm, list(NORMS), 8),
    "basic": (basic, list(NORMS), 16),
    "plain": (plain, [f"{n} layers, {start} start" for n in (2, 12) for start in ("layer", "network")], 8),
    "conv": (conv, ["BatchNorm"], 8),
}


@functools.cache
def digits():
    x, y = load_digits(return_X_y=True)
    parts = train_test_split(x.astype("float32") / 8 - 1, y, test_size=1 / 3, stratify=y, random_state=1)
    return [torch.tensor(part) for part in parts]


def measure(network, layer, variant, optimizer, seed):
    (build, _, epochs), (x, test_x, y, test_y) = NETWORKS[network], digits()
    if network == "conv":
        x, test_x = as_images(x), as_images(test_x)
    torch.manual_seed(seed)
    model, steps = build(layer, variant), epochs * (len(x) // BATCH)
    train(model, OPTIMIZERS[optimizer](model.parameters()), x, y, lambda step, _: step / steps)
    return accuracy(model, test_x, test_y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=["pre-norm", "basic", "plain"])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=LAYERS, metavar="NAME")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    kept = arguments.output and arguments.output.exists()
    results = json.loads(arguments.output.read_text()) if kept else {}
    for network in arguments.networks:
        rows = []
        for layer in [each for each in arguments.layers if (network, each) != ("plain", "ordinary")]:
            cases = results[f"{network}: {layer}"] = {
                f"{variant}, {optimizer}": [
                    measure(network, layer, variant, optimizer, seed) for seed in range(arguments.seeds)
                ]
                for variant, optimizer in itertools.product(NETWORKS[network][1], OPTIMIZERS)
            }
            rows.append({network: layer} | {name: f"{sum(v) / len(v):.1f}" for name, v in cases.items()})
            if arguments.output:
                lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in results.items())
                arguments.output.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(markdown(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
