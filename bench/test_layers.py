"""Each workload against its rival and its peers, in one interleaved race."""

import pytest
import torch

from .limit import floor_seconds
from .measure import matrix_products, peak_bytes, race, saved_bytes
from .peers import peers
from .workloads import BREADTH, FUNCTIONS, HEADLINE, both_passes

GROUPS = {"headline": HEADLINE, "functions": FUNCTIONS, "breadth": BREADTH}


@pytest.mark.parametrize(
    ("group", "workload"),
    [
        pytest.param(group, each, id=f"{group}-{each.name}")
        for group, listed in GROUPS.items()
        for each in listed
    ],
)
def test_layer(benchmark, report, group, workload):
    models = {"ours": workload.ours(), "rival": workload.rival()}
    if group == "headline":
        models |= peers(workload)
    steps = {name: workload.step(model) for name, model in models.items()}
    seconds = race(steps | matrix_products())
    row = {"name": workload.name, "group": group, "target": workload.target}
    row |= {
        "seconds": {name: seconds[name] for name in steps},
        "floor_seconds": floor_seconds(workload, seconds),
    }
    row["peak_bytes"] = {name: peak_bytes(steps[name]) for name in ("ours", "rival")}
    if workload.run is both_passes:
        x = torch.rand(workload.batch, workload.widths[0], dtype=workload.dtype)
        row["saved_bytes"] = {name: saved_bytes(models[name], x) for name in ("ours", "rival")}
    report("layers", row)
    benchmark.pedantic(steps["ours"], rounds=10, warmup_rounds=1)
