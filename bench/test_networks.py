"""Small whole networks, where the time goes to everything but the kernels."""

import pytest
import torch
from torch.nn import functional as F

import fckan_kernels as fk
from fckan_kernels.training import Trainer

from .measure import race
from .rivals import PlainDefaultFCKAN, plain_kan
from .workloads import both_passes, inference

MODELS = {"KAN": (fk.KAN, plain_kan), "FCKAN": (fk.FCKAN, PlainDefaultFCKAN)}
TRAINED = [(32, [4, 8, 1]), (128, [10, 16, 16, 1])]
OTHERS = [(24, [5, 9, 1]), (256, [2, 5, 1]), (64, [13, 32, 3]), (1000, [3, 7, 7, 2])]
# The work, the batch, the widths, whether ours is compiled too, and the target.
CASES = [
    *((inference, 1, widths, False, 3.5) for widths in ([21, 64, 64, 24], [12, 30, 5])),
    *((both_passes, *shape, False, 3) for shape in TRAINED),
    *((both_passes, *shape, False, 2.5) for shape in OTHERS),
    *((both_passes, *shape, True, 1.3) for shape in TRAINED),
]


def name_of(kind, batch, widths, note):
    return f"{kind} {'x'.join(map(str, (batch, *widths)))}" + f", {note}" * bool(note)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("run", "batch", "widths", "compiled", "target"), CASES)
def test_network(benchmark, report, kind, run, batch, widths, compiled, target):
    ours, rival = (build(widths) for build in MODELS[kind])
    ours = torch.compile(ours, fullgraph=True, dynamic=False) if compiled else ours
    x = torch.rand(batch, widths[0]) * 3 - 1.5
    steps = {"ours": run(ours, x), "rival": run(torch.compile(rival, dynamic=False), x)}
    note = "no gradients" if run is inference else "compiled" * compiled
    report("networks", {"name": name_of(kind, batch, widths, note), "target": target, "seconds": race(steps)})
    benchmark.pedantic(steps["ours"], rounds=1)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("batch", "widths"), TRAINED)
def test_trainer(benchmark, report, kind, batch, widths):
    """The rival is a plain loop with fused AdamW. Times are for one step."""
    count, (ours, rival) = 64, (build(widths) for build in MODELS[kind])
    x, y = torch.rand(count * batch, widths[0]) * 3 - 1.5, torch.randn(count * batch, widths[-1])
    trainer = Trainer(ours, x, y, F.mse_loss, epochs=10**6, batch_size=batch, learning_rate=1e-5)
    rival = torch.compile(rival, dynamic=False)
    optimizer = torch.optim.AdamW(rival.parameters(), 1e-5, fused=True)

    def epoch():
        for inputs, targets in zip(x.split(batch), y.split(batch), strict=True):
            optimizer.zero_grad()
            F.mse_loss(rival(inputs), targets).backward()
            optimizer.step()

    seconds = {name: each / count for name, each in race({"ours": trainer.epoch, "rival": epoch}).items()}
    report(
        "networks", {"name": name_of(kind, batch, widths, "Trainer step"), "target": None, "seconds": seconds}
    )
    benchmark.pedantic(trainer.epoch, rounds=1)
