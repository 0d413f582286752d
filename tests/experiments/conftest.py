import signal
import sys
from urllib.error import URLError

import pytest

from fckan_kernels import cli

from .made_up import write_images


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(url, *args, **kwargs):
        raise URLError("no network in the tests")

    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", refuse)


@pytest.fixture
def fckan(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has small made-up data. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "data")

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["fckan", *arguments.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    # A background job starts with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield run
    signal.signal(signal.SIGINT, previous)
