"""The folder that `fckan train` fills: the model, its metrics and its curves."""

import contextlib
import itertools
import json
import signal
from collections.abc import Iterator
from pathlib import Path

from ..models import save
from ..models.atomic import write_atomically
from ..nn import Network
from .run import Record

MODEL, METRICS, CURVES = "model.safetensors", "metrics.json", "curves.png"


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the end."""
    pressed: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed:
        signal.raise_signal(signal.SIGINT)


class RunFolder:
    """`record` describes the model that is now in it, if any."""

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path, self._overwrite = path, overwrite
        self.record: Record | None = None
        path.mkdir(parents=True, exist_ok=True)
        self._check_free()

    @classmethod
    def numbered(cls, stem: Path) -> "RunFolder":
        """The first of `stem`, `stem-2`, `stem-3`... that does not exist yet."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    def _check_free(self) -> None:
        for name in () if self._overwrite else (MODEL, METRICS, CURVES):
            if (self.path / name).exists():
                raise FileExistsError(
                    f"{self.path / name} is from an earlier run; choose another --out, or pass --overwrite"
                )

    def keep(self, model: Network, record: Record, extras: dict[str, str]) -> None:
        """Replace the last epoch's model and metrics with these. Ctrl-C cannot come between the two."""
        with _uninterrupted():
            if self.record is None:
                self._check_free()  # another run may have got here first
            save(model.eval(), self.path / MODEL, extras=extras)
            write_atomically(self.path / METRICS, json.dumps(record, indent=2).encode() + b"\n")
            (self.path / CURVES).unlink(missing_ok=True)
            self.record = record

    def draw(self) -> None:
        if self.record is not None:
            from .figures import curves, write_png

            write_png(curves(self.record), self.path / CURVES)
