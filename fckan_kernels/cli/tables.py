"""`fckan fit`, `predict` and `discover`. Each imports what it needs, so that `fckan --help` stays quick."""

import enum
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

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


class Loss(enum.StrEnum):
    squared_error = "squared_error"
    huber = "huber"
    poisson = "poisson"
    gamma = "gamma"
    tweedie = "tweedie"


class ClassWeight(enum.StrEnum):
    balanced = "balanced"


def _columns(meaning: str) -> Any:
    return Option(help=f"{meaning} May be repeated.", metavar="COLUMN")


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
    loss: Annotated[Loss | None, Option(help="A regression's loss. Default: squared_error.")] = None,
    power: Annotated[float | None, Option(min=1, max=2, help="Of the tweedie loss. Default: 1.5.")] = None,
    class_weight: Annotated[ClassWeight | None, Option(help="Let each class count alike.")] = None,
    weight: Annotated[
        str | None, Option(help="The column of row weights, such as a rate's exposure.")
    ] = None,
    groups: Annotated[
        str | None, Option(help="A column, such as a person, to hold out by. It is no input.")
    ] = None,
    time: Annotated[str | None, Option(help="A column of dates or times. The latest are held out.")] = None,
    increasing: Annotated[list[str] | None, _columns("The prediction may only rise along it.")] = None,
    decreasing: Annotated[list[str] | None, _columns("The prediction may only fall along it.")] = None,
    categorical: Annotated[list[str] | None, _columns("Its numbers are categories.")] = None,
    formula: Annotated[bool, Option(help="Look for a short formula too.")] = True,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
) -> None:
    """Fit a model to a table, score it on held-out rows, and write it with its plots."""
    from ..estimators import FCKANClassifier, FCKANRegressor
    from ..tables.cells import loosely
    from ..tables.files import FileOptions
    from ..tables.targets import read_examples
    from .table_options import constraints, found_names, with_roles
    from .table_run import run_folder, table_run

    if power is not None and loss != Loss.tweedie:
        raise ValueError("expected --loss tweedie with --power")
    if task == Task.auto and (loss or class_weight):
        task = Task.regression if loss else Task.classification
    if (loss and task != Task.regression) or (class_weight and task != Task.classification):
        raise ValueError(
            "expected --loss only for a regression, and --class-weight only for a classification"
        )
    with _notes():
        folder = run_folder(out, table.stem.removesuffix(".csv").removesuffix(".tsv"), overwrite)
        # An ignored column that has a role must still be read.
        with_role = {loosely(name) for name in (weight, groups, time) if name}
        late = [name for name in ignore or [] if loosely(name) in with_role]
        unread = [name for name in ignore or [] if name not in late]
        examples = read_examples(table, target, unread, task, FileOptions(encoding, sheet, decimal))
        examples, roles = with_roles(examples, weight, groups, time, late)
        shared: dict[str, Any] = {
            "monotonic_cst": constraints(increasing or [], decreasing or [], examples.X),
            "categorical_features": found_names("--categorical", categorical or [], examples.X)
            or "from_dtype",
            "random_state": seed,
        }
        model = (
            FCKANClassifier(class_weight=class_weight and class_weight.value, **shared)
            if examples.classes
            else FCKANRegressor(loss=(loss or Loss.squared_error).value, power=power or 1.5, **shared)
        )
        table_run(model, examples, roles, folder, formula)


def predict(
    run: Annotated[Path, Argument(help="A folder that `fckan fit` filled, or an estimator's file.")],
    table: Table,
    keep: Annotated[list[str] | None, _columns("A column, such as an id, to copy to the output.")] = None,
    interval: Annotated[float | None, Option(help="Add an interval with this coverage, such as 0.9.")] = None,
    explain: Annotated[bool, Option("--explain", help="Add a baseline and each column's part.")] = False,
    encoding: Encoding = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
) -> None:
    """Write a prediction for each of a table's rows, as CSV."""
    from ..estimators.estimator import FCKANEstimator
    from ..tables.files import FileOptions, write_csv
    from .table_predictions import predictions

    model = load(run / MODEL if run.is_dir() else run)
    if not isinstance(model, FCKANEstimator):
        raise ValueError(f"expected {run} to hold a model of a table, from `fckan fit`; try `fckan evaluate`")
    with _notes():
        found = predictions(
            model, table, FileOptions(encoding, sheet, decimal), keep or [], interval, explain
        )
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
