"""`fckan export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ..experiments.folder import MODEL
from ..loading import load
from ..models.export import export_c, export_onnx
from ..nn.spec import one_of


def export(
    run: Annotated[
        Path, Argument(help="A folder that `fckan fit` or `fckan train` filled, or a model file.")
    ],
    out: Annotated[Path, Argument(help="NAME.c, which gives NAME.h too, or NAME.onnx.")],
) -> None:
    """Write a saved model as C source or as ONNX."""
    one_of(f"the suffix of {out.name}", out.suffix, (".c", ".onnx"))
    model = load(run / MODEL if run.is_dir() else run)
    if out.suffix == ".c":
        export_c(model, out)
        print(f"Wrote {out} and {out.with_suffix('.h')}, which says how to call it and the memory it needs.")
    else:
        export_onnx(model, out)
        print(f"Wrote {out}, from x to y.")
