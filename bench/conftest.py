"""Collects each benchmark's row, and ends the run with the tables."""

import contextlib
import json
from pathlib import Path

import pytest
import torch

from fckan_kernels.ops.backend import load

from .report import describe_machine, tables

ROWS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="also write the tables' figures to this JSON file")
    parser.addoption("--instruction-set", help="force avx512, avx2 or baseline on the native kernels")


@pytest.fixture(autouse=True)
def fresh(request):
    torch.manual_seed(0)
    torch.compiler.reset()  # or the rival runs eagerly once it has been compiled for eight shapes
    forced = request.config.getoption("--instruction-set")
    with load("native").use_instruction_set(forced) if forced else contextlib.nullcontext():
        yield


@pytest.fixture
def report(request, benchmark):
    def add(table, row):
        benchmark.extra_info.update(row)
        request.config.stash.setdefault(ROWS, {}).setdefault(table, []).append(row)

    return add


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if ROWS not in config.stash:
        return
    results = {"machine": describe_machine(config.getoption("--instruction-set")), **config.stash[ROWS]}
    for title, table in tables(results).items():
        terminalreporter.section(title)
        terminalreporter.write_line(table)
    if path := config.getoption("--results"):
        path.write_text(json.dumps(results, indent=1) + "\n")
