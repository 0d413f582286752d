"""Train many runs, several at once: on a GPU's streams, or in a process for each core."""

import functools
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch

from .data import Images, load_images
from .run import Record, Run
from .settings import Settings

# PyTorch has this many streams to hand out.
MAX_STREAMS = 32
# How many chunks may wait on a stream: enough to keep the GPU busy while Python captures another run's graph.
QUEUED_CHUNKS = 8

Loader = Callable[[str], Images]


def train_each(runs: Iterable[Settings], load: Loader, *, shares: bool = False) -> Iterator[Record]:
    """One after another, on the device where `load` puts the images."""
    for settings in runs:
        run = Run(settings, load(settings.data), shares=shares)
        deque(run.all_epochs(), maxlen=0)
        yield run.record()


def train_on_streams(runs: Iterable[Settings], load: Loader, jobs: int) -> Iterator[Record]:
    """A step at batch 64 leaves most of a GPU idle, and processes would only take turns on it."""
    waiting = iter(runs)
    lanes = deque((torch.cuda.Stream(), _lane(waiting, load)) for _ in range(min(jobs, MAX_STREAMS)))
    while lanes:
        stream, lane = lanes.popleft()
        with torch.cuda.stream(stream):
            try:
                record = next(lane)
            except StopIteration:
                continue
        lanes.append((stream, lane))
        if record is not None:
            yield record


def _lane(waiting: Iterator[Settings], load: Loader) -> Iterator[Record | None]:
    """Train runs on the current stream, yielding `None` in place of ever waiting for it."""
    queued: deque[torch.cuda.Event] = deque()

    def until_at_most(chunks: int) -> Iterator[None]:
        queued.append(torch.cuda.current_stream().record_event())
        yield None
        while len(queued) > chunks:
            if queued[0].query():
                queued.popleft()
            else:
                yield None

    for settings in waiting:
        run = Run(settings, load(settings.data), shares=True)
        for _ in run.all_epochs():
            yield from until_at_most(QUEUED_CHUNKS)
        yield from until_at_most(0)
        yield run.record()
        del run


def train_in_processes(runs: Iterable[Settings], folder: Path, jobs: int) -> Iterator[Record]:
    """Each on one thread of the CPU."""
    with multiprocessing.get_context("spawn").Pool(jobs, _start_worker) as pool:
        yield from pool.imap_unordered(functools.partial(_work, folder), runs)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool
    torch.set_num_threads(1)


_load_once = functools.cache(load_images)


def _work(folder: Path, settings: Settings) -> Record:
    return next(train_each([settings], functools.partial(_load_once, folder=folder), shares=True))
