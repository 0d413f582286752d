"""The commands for images: `train`, `evaluate` and `reproduce`."""

import contextlib
import re
import time
from pathlib import Path
from typing import Annotated

import torch
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from typer import Argument, Option

from ..experiments import paper
from ..experiments.data import TITLES, Encoding, Images, load_images, load_own_images
from ..experiments.folder import MODEL, RunFolder, latest_unfinished, read_checkpoint
from ..experiments.own_images import MAX_SIDE
from ..experiments.run import Record, Run, hardware, scores
from ..experiments.settings import choose
from ..functions.combiners import COMBINERS
from ..loading import load
from ..models import PRESETS, load_extras
from ..nn import Network
from ..nn.spec import one_of
from ..ops import backend
from ..training import predict

DATA_DIR, RUNS = Path("data"), Path("runs")
MAX_WIDTH = 16_384
INTERRUPTED = 130

_DATA_DIR_HELP = "Where MNIST and Fashion-MNIST are kept, or downloaded to."
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Epochs = Annotated[int | None, Option(min=1, help="Default: 25 for mnist, 35 for fashion-mnist, else 30.")]


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    name = name or ("cuda" if gpus else "cpu")
    one_of("--device", name, ["cpu", *(["cuda", *gpus] if gpus else [])])
    device = torch.device(name)
    backend.backend_name(device.type)  # a forced backend that cannot run there fails before any work
    return device


def _progress() -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    return Progress(*columns, console=Console(soft_wrap=True), refresh_per_second=4)


def _words(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(re.findall(r"[^\s,+\[\]]+", text))


def _widths(text: str | None) -> tuple[int, ...] | None:
    if (words := _words(text)) is None:
        return None
    if not all(word.isdecimal() and 1 <= int(word) <= MAX_WIDTH for word in words):
        raise ValueError(f"expected --widths such as 128,32, each from 1 to {MAX_WIDTH:,}, got {text!r}")
    return tuple(map(int, words))


def train(
    data: Annotated[
        str | None,
        Option(help=f"{', '.join(TITLES)}, a folder of class folders, or an .npz. Default: digits."),
    ] = None,
    data_dir: Annotated[Path | None, Option(help=f"{_DATA_DIR_HELP} Default: data.")] = None,
    size: Annotated[
        int | None, Option(min=1, max=MAX_SIDE, help="The side that a folder's images are resized to.")
    ] = None,
    model: Annotated[str | None, Option(help=f"{', '.join(PRESETS)}. Default: fc_kan.")] = None,
    functions: Annotated[
        str | None, Option(help="fc_kan's branches, such as dog,bs, or wav_kan's wavelet.")
    ] = None,
    combine: Annotated[str | None, Option(help=f"fc_kan's combiner: {', '.join(COMBINERS)}.")] = None,
    recipe: Annotated[
        str | None, Option(help="best, the default, or paper for the paper's protocol and preset.")
    ] = None,
    widths: Annotated[str | None, Option(help="The hidden layers, such as 128,32. Default: 64.")] = None,
    rate: Annotated[
        float | None, Option("--rate", "--lr", help="The peak learning rate. Default: the recipe's.")
    ] = None,
    batch: Annotated[
        int | None, Option("--batch", "--batch-size", min=1, help="Default: the recipe's.")
    ] = None,
    epochs: Epochs = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: a new one in runs/.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out, or the latest in runs/, with its options.")
    ] = False,
    device: Device = None,
) -> None:
    """Train an image classifier, saving it after every epoch."""
    named: Record = {"model": model, "recipe": recipe, "functions": _words(functions), "combine": combine}
    named |= {"widths": _widths(widths), "rate": rate, "batch": batch, "epochs": epochs, "seed": seed}
    options = {name: value for name, value in named.items() if value is not None}
    earlier: Record = {"data": "digits", "data_dir": DATA_DIR, "size": None, "options": {}}
    saved = None
    if resume:
        out = out or latest_unfinished(RUNS)
        if (saved := read_checkpoint(out)) is None:
            print(f"The run in {out} is already finished.")
            return
        earlier = saved["extras"]
        _require_same(earlier, options)
    data, size = data or str(earlier["data"]), size or earlier["size"]
    data_dir, options = data_dir or Path(earlier["data_dir"]), earlier["options"] | options
    settings, chosen = choose(data, **options), _device(device)
    images = load_images(data, data_dir, size)
    extras: Record = {
        "data": data if data in TITLES else str(Path(data).absolute()),
        "data_dir": str(data_dir.absolute()),
        "size": size,
        "options": options,
        "fingerprint": images.fingerprint,
        "device": chosen.type,
        "encoding": images.encoding and images.encoding._asdict(),
    }
    run = Run(settings, images.to(chosen))
    if saved is not None:
        _resume(run, saved, extras)
    title, model = Path(extras["data"]).stem, options.get("model", "fc_kan")
    stem = RUNS / f"{title}-{model}"
    folder = RunFolder(out, overwrite=overwrite or resume) if out else RunFolder.numbered(stem)
    if run.trainer.epochs_done:
        folder.record = run.record()
    folder.checkpoint(run, extras)
    print(
        f"{model} on {title} ({len(images.train_x):,} training images of {images.train_x.shape[1]:,} values, "
        f"{images.classes} classes), {options.get('recipe', 'best')} recipe, "
        f"{backend.backend_name(chosen.type)} backend, {hardware(chosen)}"
    )
    start, first = time.perf_counter(), run.trainer.epochs_done
    try:
        _train_epochs(run, folder, extras)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    finally:
        _summarize(folder, first, settings.epochs, time.perf_counter() - start)
        folder.draw()


def _require_same(earlier: Record, options: Record) -> None:
    data, before = earlier["data"], earlier["options"]
    for name, value in options.items():
        if choose(data, **before | {name: value}) != choose(data, **before):
            was = before.get(name, "its default")
            raise ValueError(f"expected --{name} to stay {was} with --resume, got {value}")


def _resume(run: Run, saved: Record, now: Record) -> None:
    earlier = saved["extras"]
    if now["fingerprint"] != earlier["fingerprint"]:
        raise ValueError(f"expected the images that the run began with, but {now['data']} differs")
    if now["device"] != earlier["device"]:
        raise ValueError(f"expected --device {earlier['device']}, where the run began, got {now['device']}")
    run.load_state_dict(saved["run"])


def _train_epochs(run: Run, folder: RunFolder, extras: Record) -> None:
    epochs, done = run.settings.epochs, run.trainer.epochs_done
    with _progress() as progress:
        task = progress.add_task("steps", total=(epochs - done) * run.trainer.steps_per_epoch)
        for epoch in range(done + 1, epochs + 1):
            for steps in run.epoch():
                progress.advance(task, steps)
            record = run.record()
            last = {name: values[-1] for name, values in record["history"].items()}
            if None in last.values():
                raise RuntimeError(f"training diverged in epoch {epoch}: the loss is not finite")
            folder.keep(run, record, extras)
            print(
                f"epoch {epoch}/{epochs}  loss {last['train_loss']:.4f}  train {last['train_accuracy']:.2%}  "
                f"test {last['test_accuracy']:.2%}  {last['seconds']:.2f} s",
                flush=True,
            )


def _summarize(folder: RunFolder, first: int, epochs: int, seconds: float) -> None:
    if (record := folder.record) is None:
        print("Stopped before an epoch was saved.")
        return
    done, in_steps = record["epochs_done"], record["history"].get("step_seconds", [])[first:]
    if done < epochs:
        print(f"Stopped early; epoch {done} of {epochs} is kept, and --resume continues it.")
    else:
        rest = f", {1 - sum(in_steps) / seconds:.0%} of it for data, testing and saving" if in_steps else ""
        print(f"Trained in {seconds:.1f} s{rest}.")
    print(f"Test accuracy {record['test_accuracy']:.2%}. Saved in {folder.path}")


def evaluate(
    run: Annotated[Path, Argument(help="A folder that `fckan train` filled, or a model file.")],
    data: Annotated[str | None, Option(help="Default: the data set that it was trained on.")] = None,
    data_dir: Annotated[Path | None, Option(help="Default: where it was when the model was trained.")] = None,
    device: Device = None,
) -> None:
    """Score a saved model on the test set."""
    file, chosen = run / MODEL if run.is_dir() else run, _device(device)
    if not isinstance(model := load(file), Network):
        raise ValueError(
            f"expected {run} to hold an image classifier, from `fckan train`, got {type(model).__name__}; "
            "for a model of a table, try `fckan predict`"
        )
    model, extras = model.float().to(chosen), load_extras(file)
    if (data := data or extras.get("data")) is None:
        raise ValueError(f"{file} does not say what it was trained on; pass --data")
    if data in TITLES:
        trained_from = Path(extras.get("data_dir", DATA_DIR))
        images = load_images(data, data_dir or (trained_from if trained_from.is_dir() else DATA_DIR))
    else:
        images = _own_test_images(Path(data), extras)
    if model.in_features != (pixels := images.test_x.shape[1]):
        raise ValueError(f"{file} takes {model.in_features} inputs, but {data} has {pixels} pixels")
    found = scores(predict(model, images.test_x.to(chosen)).argmax(1).cpu(), images.test_y, images.classes)
    accuracy = found["test_accuracy"]
    print(f"test_accuracy {accuracy:.4f} ({accuracy:.2%} of {len(images.test_y):,} images of {data})")
    print(f"macro F1 {found['f1']:.4f}")
    print("mistakes by class", *found["errors_by_class"])


def _own_test_images(path: Path, extras: Record) -> Images:
    """Those that were held out, if these are the images that the model was trained on, and else all."""
    if not extras.get("encoding"):
        raise ValueError(
            f"expected --data to be one of {', '.join(TITLES)} for this model, got {str(path)!r}"
        )
    encoding = Encoding(**extras["encoding"])
    if path.resolve() == Path(extras["data"]).resolve():
        images = load_own_images(path, encoding=encoding)
        if images.fingerprint != extras["fingerprint"]:
            raise ValueError(f"{path} has changed since training; pass --data with test images of their own")
        return images
    with contextlib.suppress(ValueError):  # they may have moved
        if (images := load_own_images(path, encoding=encoding)).fingerprint == extras["fingerprint"]:
            return images
    return load_own_images(path, encoding=encoding, hold_out=False)


def reproduce(
    experiments: Annotated[
        list[str],
        Argument(help="table1, table2, table3, figure5, figure6, figure7, search, best, questions, or all."),
    ],
    data: Annotated[str | None, Option(help="Only mnist, or only fashion-mnist.")] = None,
    data_dir: Annotated[Path, Option(help=_DATA_DIR_HELP)] = DATA_DIR,
    out: Annotated[Path, Option(help="Where finished runs are kept and reports written.")] = Path(
        "runs/paper"
    ),
    quick: Annotated[bool, Option("--quick", help="2 epochs and 2 seeds on 5 % of the data.")] = False,
    seeds: Annotated[
        int | None, Option(min=1, help="How many, in place of the experiment's own number.")
    ] = None,
    epochs: Epochs = None,
    jobs: Annotated[int, Option(min=1, help="Runs at once: one for each core, or up to 32 on a GPU.")] = 1,
    device: Device = None,
) -> None:
    """Train what the paper's tables and figures need, and write them. Resumes where it stopped."""
    from ..experiments.reproduce import EXPERIMENTS, Reproduction, write_table1

    known, chosen = ["table1", *EXPERIMENTS], _device(device)
    for name in experiments:
        one_of("the experiment", name, [*known, "all"])
    sets = list(paper.DATA) if data is None else [data]
    one_of("--data", sets[0], paper.DATA)
    out.mkdir(parents=True, exist_ok=True)
    for name in known if "all" in experiments else experiments:
        if name == "table1":
            print(f"{write_table1(out)}\nWritten to {out / 'table1.md'}")
            continue
        work = Reproduction(name, out, sets, data_dir, chosen, seeds=seeds, epochs=epochs, quick=quick)
        missing = len(work.missing())
        print(f"{name}: {len(work.runs) - missing} runs are kept from before, {missing} to train", flush=True)
        try:
            with _progress() as progress:
                task = progress.add_task("runs", total=missing, visible=missing > 0)
                for _ in work.train(jobs):
                    progress.advance(task)
        except KeyboardInterrupt:
            print(f"Stopped with {len(work.missing())} runs to go; the same command resumes.")
            raise typer.Exit(INTERRUPTED) from None
        print(f"{work.write()}\nWritten to {work.path}")
