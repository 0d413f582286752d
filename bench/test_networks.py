"""Small whole networks, where the time goes to everything but the kernels."""

import functools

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
LARGER = [(8, [2, 3, 1]), (256, [32, 64, 64, 8]), (64, [784, 64, 10])]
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


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("batch", "widths"), [*TRAINED, *OTHERS, *LARGER])
def test_trainer_beside_jax(benchmark, report, kind, batch, widths):
    """Times are for one step of an epoch of 64."""
    pytest.importorskip("jax")
    from .jax_rival import jax_epoch

    count = 64
    x, y = torch.rand(count * batch, widths[0]) * 3 - 1.5, torch.randn(count * batch, widths[-1])
    trainer = Trainer(
        MODELS[kind][0](widths), x, y, F.mse_loss, epochs=10**6, batch_size=batch, learning_rate=1e-5
    )
    steps = {"ours": trainer.epoch, "rival": jax_epoch(kind, widths, x.numpy(), y.numpy(), batch, 1e-5)}
    seconds = {name: each / count for name, each in race(steps).items()}
    report(
        "networks",
        {"name": name_of(kind, batch, widths, "Trainer step, beside JAX"), "target": 2, "seconds": seconds},
    )
    benchmark.pedantic(trainer.epoch, rounds=1)


def with_a_fixed_edge(widths):
    model = fk.KAN(widths)
    fk.edge(model, 0, 1, 2).fix("sin", torch.randn(100, widths[0]))
    return model


STEERED = {
    "one fixed edge": with_a_fixed_edge,
    **{name: functools.partial(fk.preset, name) for name in ("wav_kan", "pykan")},
}


@pytest.mark.parametrize("name", STEERED)
@pytest.mark.parametrize(("batch", "widths"), [(64, [6, 12, 12, 1]), (256, [4, 9, 7, 2])])
def test_steered(benchmark, report, name, batch, widths):
    """Both passes, beside those of the plain `KAN`."""
    x = torch.rand(batch, widths[0]) * 3 - 1.5
    steps = {"ours": both_passes(STEERED[name](widths), x), "other": both_passes(fk.KAN(widths), x)}
    report("interfaces", {"name": name_of(name, batch, widths, ""), "beside": "KAN", "seconds": race(steps)})
    benchmark.pedantic(steps["ours"], rounds=1)
