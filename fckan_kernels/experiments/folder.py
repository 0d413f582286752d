"""The folder that `fckan train` fills: the model, its metrics, its curves and a checkpoint."""

import contextlib
import io
import itertools
import json
import signal
import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch

from ..models import save
from ..models.atomic import write_atomically
from .run import Record, Run

MODEL, METRICS, CURVES, CHECKPOINT = "model.safetensors", "metrics.json", "curves.png", "checkpoint.pt"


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


def latest_unfinished(parent: Path) -> Path:
    if found := list(parent.glob(f"*/{CHECKPOINT}")):
        return max(found, key=lambda file: file.stat().st_mtime_ns).parent
    raise FileNotFoundError(f"{parent} holds no unfinished run to resume; name its folder with --out")


def _load_checked(content: bytes) -> Record:
    """`torch.load`, which by itself ignores the checksums that `torch.save` writes into its zip archive."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # PyTorch reads fields of the archive's index that no checksum covers, so it gets a new archive.
        checked = io.BytesIO()
        with zipfile.ZipFile(checked, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, archive.read(name))
    checked.seek(0)
    saved = torch.load(checked, map_location="cpu", weights_only=True)
    return {"run": saved["run"], "extras": saved["extras"]}


def read_checkpoint(path: Path) -> Record | None:
    """What `RunFolder.checkpoint` wrote in `path`, or `None` if the run there is finished."""
    if (file := path / CHECKPOINT).exists():
        content = file.read_bytes()
        with _if_damaged(file):
            return _load_checked(content)
    if (path / METRICS).exists():
        content = (path / METRICS).read_bytes()
        with _if_damaged(path / METRICS):
            record = json.loads(content)
            if record["epochs_done"] == record["settings"]["epochs"]:
                return None
    raise FileNotFoundError(f"{file} is missing, so there is no run to resume")


@contextlib.contextmanager
def _if_damaged(file: Path) -> Iterator[None]:
    """Name `file` in any error from parsing it. Damage can make a parser raise nearly any kind."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{file} is damaged; start again with --overwrite") from error


class RunFolder:
    """A run's folder. `record` describes the model that is now in it, if any."""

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
        for name in () if self._overwrite else (MODEL, METRICS, CURVES, CHECKPOINT):
            if (self.path / name).exists():
                raise FileExistsError(
                    f"{self.path / name} is from an earlier run; pass --resume, --overwrite or another --out"
                )

    def checkpoint(self, run: Run, extras: Record) -> None:
        """Save all that resuming needs. It is one file, so a process killed at any moment leaves it whole."""
        self._check_free()  # another run may have got here first
        self._overwrite = True
        if run.trainer.epochs_done == run.settings.epochs:
            (self.path / CHECKPOINT).unlink(missing_ok=True)
            return
        content = io.BytesIO()
        torch.save({"run": run.state_dict(), "extras": extras}, content)
        write_atomically(self.path / CHECKPOINT, content.getvalue())

    def keep(self, run: Run, record: Record, extras: Record) -> None:
        """Replace the last epoch's files with this one's. Ctrl-C cannot come between them."""
        with _uninterrupted():
            save(run.model.eval(), self.path / MODEL, extras=extras)
            write_atomically(self.path / METRICS, json.dumps(record, indent=2).encode() + b"\n")
            (self.path / CURVES).unlink(missing_ok=True)
            self.checkpoint(run, extras)
            self.record = record

    def draw(self) -> None:
        if self.record is not None:
            from .figures import curves, write_png

            write_png(curves(self.record), self.path / CURVES)
