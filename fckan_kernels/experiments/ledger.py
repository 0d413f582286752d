"""The finished runs of the experiments: a file with one line of JSON for each."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from .run import Record
from .settings import Settings

# Raise it when the same settings come to mean other training, so that older runs are not reused.
REVISION = 1


def _key(settings: dict[str, Any], fingerprint: str, revision: int) -> str:
    # Through floats, so that 0 and 0.0 are the same setting.
    return json.dumps(
        json.loads(json.dumps([settings, fingerprint, revision]), parse_int=float), sort_keys=True
    )


class Ledger:
    """A run is found only by all of its settings and the fingerprint of its data."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.records: dict[str, Record] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            # A line that a crash cut short only means that its run is trained again.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                self._index(json.loads(line))

    def _index(self, record: Record) -> None:
        self.records[_key(record["settings"], record["data_fingerprint"], record["revision"])] = record

    def get(self, settings: Settings, fingerprint: str) -> Record | None:
        return self.records.get(_key(settings.to_json(), fingerprint, REVISION))

    def add(self, record: Record) -> None:
        record = record | {"revision": REVISION}
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with self._path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
        self._index(record)
