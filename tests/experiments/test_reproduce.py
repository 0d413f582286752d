import json
from pathlib import Path

import pytest

from fckan_kernels.experiments import jobs, paper, plans
from fckan_kernels.experiments.ledger import Ledger
from fckan_kernels.experiments.outcomes import Sample

from .made_up import write_images

SMALL = "--data mnist --epochs 1 --seeds 1"
LEDGER = Path("runs/paper/runs.jsonl")


def kept():
    return [json.loads(line) for line in LEDGER.read_text().splitlines()]


def test_table1_has_the_papers_counts_beside_ours(fckan):
    fckan("reproduce table1")
    table = Path("runs/paper/table1.md").read_text()
    assert "| FastKAN | 459,114 | 459,114 |" in table and "| FC-KAN (DoG+BS) | 560,672 | 560,820 |" in table


def test_experiments_write_their_reports_and_share_their_runs(fckan):
    assert fckan("reproduce table2 table3 figure5 figure6 --quick --data mnist")[0] == 0
    assert len(kept()) == 2 * (11 + 9)
    dog_bs = {"name": "fc_kan", "functions": ["dog", "bs"], "combine": "quadratic"}
    best = Sample(
        [
            100 * run["best_test_accuracy"]
            for run in kept()
            if dog_bs.items() <= run["settings"]["model"].items()
        ]
    )
    assert (
        f"| FC-KAN (DoG+BS) | 97.91 ± 0.05 | {best} |" in Path("runs/paper/table2-quick-mnist.md").read_text()
    )
    assert f"| quadratic | 97.91 ± 0.05 | {best} |" in Path("runs/paper/table3-quick-mnist.md").read_text()
    assert len(list(LEDGER.parent.glob("figure[56]-quick-mnist.png"))) == 2


@pytest.mark.parametrize("name", ["figure7", "search", "best", "questions"])
def test_the_other_experiments_run_on_both_data_sets(fckan, name):
    status, output, _ = fckan(f"reproduce {name} --epochs 1 --seeds 1")
    assert status == 0 and "## MNIST" in output and "## Fashion-MNIST" in output
    assert all(run["settings"]["validation"] == (name == "search") for run in kept())
    assert ("| Seconds, " in output) == (name == "questions")


def test_an_interrupted_command_resumes_with_nothing_lost(fckan, monkeypatch):
    def third_is_interrupted(settings, *args, real=jobs.Run, **kwargs):
        if settings.model.name == "faster_kan":
            raise KeyboardInterrupt
        return real(settings, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "Run", third_is_interrupted)
        assert fckan(f"reproduce figure5 {SMALL}")[0] == 130
    assert len(kept()) == 2
    LEDGER.write_text(LEDGER.read_text() + '{"test_accuracy":0.')  # as a crash might leave it
    assert "2 runs are kept from before, 4 to train" in fckan(f"reproduce figure5 {SMALL}")[1]
    assert "6 runs are kept from before, 0 to train" in fckan(f"reproduce figure5 {SMALL}")[1]


def test_runs_with_other_settings_or_other_data_are_not_reused(fckan):
    fckan(f"reproduce best {SMALL}")
    assert "0 runs are kept" in fckan(f"reproduce best {SMALL} --epochs 2")[1]
    assert "0 runs are kept" in fckan(f"reproduce best {SMALL} --quick")[1]
    write_images(Path("data"), seed=1)
    assert "0 runs are kept" in fckan(f"reproduce best {SMALL}")[1]


@pytest.mark.slow
def test_runs_in_several_processes_are_kept_but_not_timed(fckan):
    assert fckan(f"reproduce best {SMALL} --jobs 2 --device cpu")[0] == 0
    assert len(kept()) == 3 and not any("seconds" in run["history"] for run in kept())


def test_a_gap_is_noise_unless_the_seeds_separate():
    base = Sample([97.0, 97.1, 97.2])
    assert str(base) == "97.10 ± 0.06"
    assert Sample([97.1, 97.2, 97.3]).against(base) == "+0.10 (noise)"
    assert Sample([96.0, 96.1, 96.2]).against(base) == "-1.00"


@pytest.mark.parametrize("data", paper.DATA)
def test_the_shipped_recipes_are_those_that_won_on_validation_data(data):
    ledger = Ledger(Path(__file__).parents[2] / "results/runs.jsonl")
    (fingerprint,) = {
        run["data_fingerprint"] for run in ledger.records.values() if run["settings"]["data"] == data
    }
    for (family,), shipped in plans.best(data).items():
        tried = [settings for (_, label), settings in plans.search(data).items() if label == family]
        winner = max(tried, key=lambda settings: ledger.get(settings, fingerprint)["test_accuracy"])
        assert winner.validation and winner.recipe == shipped.recipe
