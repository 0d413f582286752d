"""A small KAN ResNet beside the ordinary one on Fashion-MNIST, at equal epochs and at equal time.

    python -m bench.resnet --data DIR [--epochs 2] [--output FILE]

The two networks differ only in the convolutions inside their blocks. The KAN trains first. The ordinary one
then trains twice from the same start: for as many steps, and for as many seconds.
"""

import argparse
import itertools
import json
import math
import time
from pathlib import Path

import torch
from torch import nn

import fckan_kernels as fk
from fckan_kernels.experiments.data import load_images

from .report import describe_machine

BATCH, RATE, WEIGHT_DECAY = 64, 3e-3, 0.01
# The share of a run over which the learning rate rises. It then falls to 0 along a cosine.
WARM_UP = 0.05


class BasicBlock(nn.Module):
    def __init__(self, conv, inputs, outputs, stride=1):
        super().__init__()
        self.branch = nn.Sequential(
            conv(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            conv(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.skip = nn.Identity()
        if stride > 1 or inputs != outputs:
            self.skip = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        return (self.skip(x) + self.branch(x)).relu()


def resnet(conv, widths, blocks, stem_stride=1):
    """`blocks` blocks of `conv` at each of the `widths`, on images whose side halves from one to the next."""
    stem = nn.Conv2d(1, widths[0], 2 * stem_stride + 1, stem_stride, stem_stride, bias=False)
    layers = [stem, nn.BatchNorm2d(widths[0]), nn.ReLU()]
    for stage, (inputs, outputs) in enumerate(itertools.pairwise([widths[0], *widths])):
        layers.append(BasicBlock(conv, inputs, outputs, 2 if stage else 1))
        layers += [BasicBlock(conv, outputs, outputs) for _ in range(blocks - 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def train(model, optimizer, x, y, progress):
    """Take steps until `progress(steps, seconds)` reaches 1. Returns the steps and the seconds."""
    rates, start = [group["lr"] for group in optimizer.param_groups], time.perf_counter()
    whole = len(x) // BATCH * BATCH
    batches = (rows for _ in itertools.count() for rows in torch.randperm(len(x))[:whole].split(BATCH))
    for step, rows in enumerate(batches):
        if (done := progress(step, seconds := time.perf_counter() - start)) >= 1:
            return step, seconds
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(model, x, y):
    """In percent."""
    predicted = torch.cat([model.eval()(part).argmax(1) for part in x.split(500)])
    return round(100 * float((predicted == y).float().mean()), 2)


def as_images(rows):
    side = math.isqrt(rows.shape[1])
    return rows.view(-1, 1, side, side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder that holds FashionMNIST/")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--widths", type=int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--blocks", type=int, default=1, help="at each width")
    parser.add_argument("--functions", nargs="+", default=["dog", "bs"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path)
    arguments, results = parser.parse_args(), []
    data = load_images("fashion-mnist", arguments.data)
    epoch = len(data.train_x) // BATCH

    def kan_conv(*geometry, **options):
        return fk.FCKANConv2d(*geometry, functions=arguments.functions, **options)

    def run(name, conv, progress):
        torch.manual_seed(arguments.seed)
        model = resnet(conv, arguments.widths, arguments.blocks, stem_stride=2)
        optimizer = torch.optim.AdamW(fk.param_groups(model, WEIGHT_DECAY), RATE, fused=True)
        torch.manual_seed(arguments.seed)  # for the same batches in each run
        steps, seconds = train(model, optimizer, as_images(data.train_x), data.train_y, progress)
        row = {
            "network": name,
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
            "epochs": round(steps / epoch, 2),
            "seconds": round(seconds, 1),
            "test accuracy": accuracy(model, as_images(data.test_x), data.test_y),
        }
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
        results.append(row)
        return seconds

    def by_epochs(steps, _):
        return steps / (arguments.epochs * epoch)

    print("| Convolution | Parameters | Epochs | Seconds | Test accuracy, % |\n" + "| --- " * 5 + "|")
    limit = run("`FCKANConv2d`", kan_conv, by_epochs)
    run("`nn.Conv2d`, equal epochs", nn.Conv2d, by_epochs)
    run("`nn.Conv2d`, equal time", nn.Conv2d, lambda _, seconds: seconds / limit)
    if arguments.output:
        settings = {name: value for name, value in vars(arguments).items() if name not in ("data", "output")}
        record = {"machine": describe_machine(None), "settings": settings, "runs": results}
        arguments.output.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
