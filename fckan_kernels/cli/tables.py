"""`fckan fit`, `predict` and `discover`. Each imports what it needs, so that `fckan --help` stays quick."""

import enum
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..experiments.folder import MODEL
from ..loading import load
from ..symbolic import FormulaWarning
from ..tables.columns import TableWarning

Table = Annotated[Path, Argument(help="A CSV, TSV, Parquet or xlsx file. CSV and TSV may be compressed.")]
Target = Annotated[str, Option(help="The column to predict.")]
Ignore = Annotated[list[str] | None, Option(help="A column to leave out. May be repeated.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]
Encoding = Annotated[
    str | None, Option(help="A text file's encoding, such as cp1251. Default: UTF-8, UTF-16 or cp1252.")
]
Sheet = Annotated[str | None, Option(help="The name of a workbook's sheet. Default: the active one.")]


class Mark(enum.StrEnum):
    point = "."
    comma = ","


Decimal = Annotated[Mark | None, Option(help="The decimal mark, for a file that leaves it open.")]


class Task(enum.StrEnum):
    auto = "auto"
    regression = "regression"
    classification = "classification"


@contextmanager
def _notes() -> Iterator[None]:
    """Prints each warning once, as one line on standard error. A formula's doubts are printed with it."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: object) -> None:
        if (line := " ".join(str(message).split())) not in seen:
            seen.add(line)
            print(f"note: {line}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", TableWarning)
        warnings.simplefilter("ignore", FormulaWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def fit(
    table: Table,
    target: Target,
    out: Annotated[Path | None, Option(help="The run's folder. Default: a new one in runs/.")] = None,
    task: Annotated[Task, Option(help="Needed for a target of three to ten whole numbers.")] = Task.auto,
    ignore: Ignore = None,
    formula: Annotated[bool, Option(help="Look for a short formula too.")] = True,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
) -> None:
    """Fit a model to a table, score it on held-out rows, and write it with its plots."""
    from ..tables.files import FileOptions
    from ..tables.targets import read_examples
    from .table_run import run_folder, table_run

    with _notes():
        folder = run_folder(out, table.stem.removesuffix(".csv").removesuffix(".tsv"), overwrite)
        examples = read_examples(table, target, ignore or [], task, FileOptions(encoding, sheet, decimal))
        table_run(examples, folder, seed, formula)


def predict(
    run: Annotated[Path, Argument(help="A folder that `fckan fit` filled, or an estimator's file.")],
    table: Table,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
) -> None:
    """Write a prediction for each of a table's rows, as CSV."""
    import pandas as pd

    from ..estimators.estimator import FCKANEstimator
    from ..tables.files import FileOptions, read_table, write_csv

    model = load(run / MODEL if run.is_dir() else run)
    if not isinstance(model, FCKANEstimator):
        raise ValueError(f"expected {run} to hold a model of a table, from `fckan fit`; try `fckan evaluate`")
    used = [model.columns_[k] for k in sorted({feature.column for feature in model.features_})]
    with _notes():
        options = FileOptions(encoding, sheet, decimal)
        rows = read_table(table, [column.name for column in used], options, known=used)
        rows = rows.reindex(columns=[column.name for column in model.columns_])
        if not hasattr(model, "feature_names_in_"):
            rows.columns = range(rows.shape[1])
        found = pd.DataFrame(model.predict(rows), columns=model.target_names_)  # type: ignore[attr-defined]
        if hasattr(model, "predict_proba"):
            names = [f"P({name})" for name in model.as_pipeline().outputs]
            found = found.join(pd.DataFrame(model.predict_proba(rows).round(6), columns=names))
    write_csv(found)


def discover(
    table: Table,
    target: Target,
    ignore: Ignore = None,
    functions: Annotated[str | None, Option(help="The only ones to use, such as sin,exp.")] = None,
    max_size: Annotated[int, Option(min=0, help="The most operations in a formula.")] = 30,
    seed: Seed = 0,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
) -> None:
    """Find a formula for one column in the others, and its runners-up."""
    from .. import symbolic
    from ..tables.files import FileOptions
    from ..tables.targets import read_examples

    with _notes():
        X, y, _ = read_examples(
            table, target, ignore or [], Task.regression, FileOptions(encoding, sheet, decimal)
        )
        allowed = None if functions is None else functions.replace(",", " ").split()
        found = symbolic.discover(X, y, functions=allowed, max_size=max_size, seed=seed)
    print(f"{y.name} = {found}\nLaTeX: {found.latex()[0]}")
    others = [each for each in found.candidates if each.expression != found[0]]
    if others:
        print("\nThe best formulas of other lengths:")
    for each in others:
        print(f"  {each}\n    LaTeX: {each.latex()}")
