"""The GPU tests, then the GPU benchmarks: `python -m bench.gpu`.

Each workload is timed as Python launches it, and as a replayed CUDA graph, which leaves only the GPU's own
time. Worker processes compile side by side and then take turns, so nothing else runs during a timing.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

import fckan_kernels as fk

from .peers import peers
from .rivals import PlainDefaultFCKAN
from .workloads import HEADLINE, Step, Workload, laplacian_loss

ROOT = Path(__file__).parent.parent
WORKERS = min(os.cpu_count() or 1, 16)
TESTS = [
    f"tests/{path}"
    for path in (
        "kernels",
        "triton/test_layers.py",
        "triton/test_plans.py",
        "ops",
        "compat",
        "training/test_cuda.py",
        "analysis/test_cuda.py",
    )
]
ROUNDS, BURST_MS = 5, 8

LARGE = tuple(
    Workload(batch, widths, function, base=function == "bs")
    for batch, widths in ((4096, (1024, 1024)), (65536, (16, 16)))
    for function in ("dog", "bs", "rbf")
)
Case = tuple[Workload, str]


@dataclass(frozen=True)
class DefaultFCKAN(Workload):
    """`FCKAN(widths)`, where a plain workload without a function is the paper's network."""

    note: str = "default"

    def ours(self) -> nn.Module:
        return fk.FCKAN(self.widths, dtype=self.dtype)

    def rival(self) -> nn.Module:
        plain = PlainDefaultFCKAN(list(self.widths)).to(self.dtype)
        return plain if self.run is laplacian_loss else torch.compile(plain, dynamic=False)


# These share launches.
NETWORKS = (
    Workload(32, (4, 8, 1), "bs", True),
    Workload(128, (10, 16, 16, 1), "bs", True),
    Workload(4096, (10, 16, 16, 1), "bs", True),
    DefaultFCKAN(32, (4, 8, 1), None),
    DefaultFCKAN(128, (10, 16, 16, 1), None),
    DefaultFCKAN(64, (784, 64), None),
    Workload(64, (784, 64, 10), None),
)
DERIVATIVES = (
    DefaultFCKAN(4096, (2, 16, 16, 1), None, run=laplacian_loss),
    *(Workload(4096, (2, 16, 16, 1), function, run=laplacian_loss) for function in ("dog", "rbf")),
)
OURS = ("ours", "steps")


def step_by_step(model: nn.Module) -> nn.Module:
    """`model` with a step that does nothing, which keeps it off the shared launches."""
    next(model.blocks()).steps["unchanged"] = nn.Identity()
    return model


def cases() -> Iterator[Case]:
    for precision in ("float32", "tf32", "bfloat16"):
        for workload in (*HEADLINE, *LARGE, *NETWORKS, *DERIVATIVES):
            if (workload.function, precision) != ("dog", "tf32"):  # it has no matrix product
                yield workload, precision


def contenders(workload: Workload, precision: str) -> dict[str, Step]:
    """Each contender's step, compiled and warm."""
    typed = replace(workload, dtype=torch.bfloat16) if precision == "bfloat16" else workload
    models = {"ours": typed.ours(), "steps": step_by_step(typed.ours()), "rival": typed.rival()}
    if inkan := peers(workload).get("inkan"):
        models["inkan"] = inkan.to(typed.dtype)
    steps = {name: typed.step(model, "cuda") for name, model in models.items()}
    for step in (*steps.values(), *steps.values()):
        step()
    return steps


def captured(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def milliseconds(step: Step, calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def microseconds(steps: dict[str, Step]) -> dict[str, float]:
    """Each step's median time. They take turns in short bursts."""
    for step in steps.values():
        milliseconds(step, 1)
    calls = {name: max(1, round(BURST_MS / milliseconds(step, 2))) for name, step in steps.items()}
    rounds = [{name: milliseconds(step, calls[name]) for name, step in steps.items()} for _ in range(ROUNDS)]
    return {name: round(1000 * statistics.median(each[name] for each in rounds), 1) for name in steps}


def peak_megabytes(step: Step) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return round((torch.cuda.max_memory_allocated() - before) / 1e6, 1)


def timed(steps: dict[str, Step]) -> dict[str, dict[str, float]]:
    return {
        "eager_us": microseconds(steps),
        "peak_mb": {name: peak_megabytes(step) for name, step in steps.items()},
        "graph_us": microseconds({name: captured(step) for name, step in steps.items()}),
    }


def attempt(case: Case, action: Callable[..., Any], *arguments: Any) -> Any:
    """`action`'s result at the case's precision, or `None`: one failure should not cost the whole run."""
    torch.set_float32_matmul_precision("high" if case[1] == "tf32" else "highest")
    try:
        return action(*arguments)
    except Exception:
        print(f"{case[0].name} in {case[1]} failed:\n{traceback.format_exc()}", file=sys.stderr)
        return None
    finally:
        torch.cuda.empty_cache()


def measure(share: list[Case], compiled: Any, turn: Any) -> list[dict[str, Any] | None]:
    """One worker's results. It waits at the barrier `compiled` for the others, then for the lock `turn`."""
    # inkan compiles one function for all its layers, and should get a kernel for each shape too.
    torch._dynamo.config.automatic_dynamic_shapes = False
    torch._dynamo.config.recompile_limit = 256
    prepared = [attempt(case, contenders, *case) for case in share]
    results = []
    compiled.wait()
    with turn:
        for case, steps in zip(share, prepared, strict=True):
            if result := steps and attempt(case, timed, steps):
                result = {"work": case[0].name, "precision": case[1], **result}
                print(row(result), flush=True)
            results.append(result)
    return results


def row(result: dict[str, Any]) -> str:
    """A line of a Markdown table: our time, and how many times as long the best rival takes.

    After each comes the same for our own layers, step by step, which shows what sharing launches gains.
    """
    cells = [result["work"], result["precision"]]
    for times in (result["eager_us"], result["graph_us"]):
        best = min(time for name, time in times.items() if name not in OURS)
        cells += [
            f"{times['ours']:,.0f} µs",
            *(f"{t / times['ours']:.2f}x" for t in (best, times["steps"])),
        ]
    return f"| {' | '.join(cells)} |"


def benchmark(chosen: list[Case]) -> list[dict[str, Any] | None]:
    workers, context = min(WORKERS, len(chosen)), multiprocessing.get_context("spawn")
    print("| Work | Precision | Eager | Rival | Steps | Graph | Rival | Steps |", flush=True)
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        compiled, turn = manager.Barrier(workers), manager.Lock()
        shares = [pool.submit(measure, chosen[k::workers], compiled, turn) for k in range(workers)]
        return [shares[k % workers].result()[k // workers] for k in range(len(chosen))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "bench/results/gpu.json")
    parser.add_argument("--only", default="", help="time only the workloads whose names contain this")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    chosen = [case for case in cases() if options.only in case[0].name]
    if not chosen:
        parser.error(f"expected --only to be part of a workload's name, got {options.only!r}")
    if not torch.cuda.is_available():
        parser.error("expected a CUDA GPU, found none")
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")  # the workers fill the cores
    if not options.skip_tests:
        command = [sys.executable, "-m", "pytest", "-q", f"-n{WORKERS}", "-k", "triton or cuda", *TESTS]
        if failed := subprocess.run(command, cwd=ROOT, check=False).returncode:
            return failed
    results = benchmark(chosen)
    report = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": version("triton"),
        "tests": "skipped" if options.skip_tests else "passed",
        "results": [result for result in results if result],
    }
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(report, indent=1) + "\n")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
