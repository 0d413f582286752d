"""The benchmarks' figures as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from fckan_kernels.ops.backend import load

from .measure import matrix_product_rates

Row = dict[str, Any]


def describe_machine(instruction_set: str | None) -> Row:
    return {
        "instruction set": instruction_set or load("native").instruction_sets()[0],
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        **{f"{name} GFLOP/s": round(rate / 1e9) for name, rate in matrix_product_rates().items()},
    }


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def ratio(row: Row, other: str = "rival") -> float:
    return row["seconds"][other] / row["seconds"]["ours"]


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def _megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:.1f}"


def _target(row: Row) -> str:
    return "" if row["target"] is None else f"{row['target']:g}x" + " MISSED" * (ratio(row) < row["target"])


def _speed(row: Row) -> list[str]:
    floor, ours = row["floor_seconds"], row["seconds"]["ours"]
    return [
        row["name"],
        _milliseconds(ours),
        _milliseconds(row["seconds"]["rival"]),
        f"{ratio(row):.1f}x",
        _target(row),
        "" if floor is None else f"{floor / ours:.0%}",
        *(
            _megabytes(row.get(kind, {}).get(name))
            for kind in ("peak_bytes", "saved_bytes")
            for name in ("ours", "rival")
        ),
    ]


def tables(results: dict[str, Any]) -> dict[str, str]:
    machine = results["machine"]
    found = {"machine": markdown(list(machine), [[str(value) for value in machine.values()]])}
    if rows := results.get("interfaces"):
        found["interfaces"] = markdown(
            ("Call", "ms", "Beside", "ms", "Ratio"),
            (
                [
                    row["name"],
                    _milliseconds(row["seconds"]["ours"]),
                    row["beside"],
                    _milliseconds(row["seconds"]["other"]),
                    f"{ratio(row, 'other'):.2f}x",
                ]
                if row["beside"]
                else [row["name"], _milliseconds(row["seconds"]["ours"]), "", "", ""]
                for row in rows
            ),
        )
    if rows := results.get("networks"):
        found["small networks"] = markdown(
            ("Work", "Ours µs", "Rival µs", "Ratio", "Target"),
            (
                [
                    row["name"],
                    *(
                        f"{1e6 * row['seconds'][name]:.{int(row['seconds'][name] < 2e-5)}f}"
                        for name in ("ours", "rival")
                    ),
                    f"{ratio(row):.1f}x",
                    _target(row),
                ]
                for row in rows
            ),
        )
    if rows := results.get("layers"):
        names = ("ours", "inkan", "pykan", "Linear")
        found["peers, in ms"] = markdown(
            ("Work", *names),
            (
                [row["name"], *(_milliseconds(row["seconds"].get(name)) for name in names)]
                for row in rows
                if len(row["seconds"]) > 2
            ),
        )
        header = (
            "Work",
            "Ours ms",
            "Rival ms",
            "Ratio",
            "Target",
            "Of limit",
            "Peak MB",
            "Rival's",
            "Saved MB",
            "Rival's",
        )
        mean = ["geometric mean", "", "", f"{statistics.geometric_mean(map(ratio, rows)):.1f}x", *[""] * 6]
        found["ratios to the compiled rival, and memory"] = markdown(header, [*map(_speed, rows), mean])
    return found
