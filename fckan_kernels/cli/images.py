"""The commands for images: `train`, `evaluate` and `reproduce`."""

import time
from pathlib import Path
from typing import Annotated

import torch
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from typer import Argument, Option

from ..experiments import paper
from ..experiments.data import TITLES, load_images
from ..experiments.folder import MODEL, RunFolder
from ..experiments.run import Run, hardware, scores
from ..experiments.settings import choose
from ..functions.combiners import COMBINERS
from ..models import PRESETS, load, load_extras
from ..nn.spec import one_of
from ..ops import backend
from ..training import predict

DATA_DIR = Path("data")
INTERRUPTED = 130

DataDir = Annotated[Path, Option(help="Where MNIST and Fashion-MNIST are kept, or downloaded to.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Epochs = Annotated[
    int | None, Option(min=1, help="Default: 25 for mnist, 35 for fashion-mnist, 30 for digits.")
]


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


def train(
    data: Annotated[str, Option(help=", ".join(TITLES))] = "digits",
    data_dir: DataDir = DATA_DIR,
    model: Annotated[str, Option(help=", ".join(PRESETS))] = "fc_kan",
    functions: Annotated[
        str | None, Option(help="fc_kan's branches, such as dog,bs, or wav_kan's wavelet.")
    ] = None,
    combine: Annotated[str | None, Option(help=f"fc_kan's combiner: {', '.join(COMBINERS)}.")] = None,
    recipe: Annotated[str, Option(help="best, or paper for the paper's protocol and preset.")] = "best",
    epochs: Epochs = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
    out: Annotated[Path | None, Option(help="The run's folder. Default: a new one in runs/.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in --out.")] = False,
    device: Device = None,
) -> None:
    """Train a classifier, saving it after every epoch."""
    branches = None if functions is None else tuple(functions.replace(",", " ").replace("+", " ").split())
    settings = choose(data, model, recipe, functions=branches, combine=combine, epochs=epochs, seed=seed)
    chosen = _device(device)
    run = Run(settings, load_images(data, data_dir).to(chosen))
    folder = (
        RunFolder(out, overwrite=overwrite) if out else RunFolder.numbered(Path("runs", f"{data}-{model}"))
    )
    print(
        f"{model} on {data}, {recipe} recipe, {backend.backend_name(chosen.type)} backend, {hardware(chosen)}"
    )
    start = time.perf_counter()
    try:
        _train_epochs(run, folder, {"data": data, "data_dir": str(data_dir.absolute())})
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    finally:
        _summarize(folder, settings.epochs, time.perf_counter() - start)
        folder.draw()


def _train_epochs(run: Run, folder: RunFolder, extras: dict[str, str]) -> None:
    epochs = run.settings.epochs
    with _progress() as progress:
        task = progress.add_task("steps", total=epochs * run.trainer.steps_per_epoch)
        for epoch in range(1, epochs + 1):
            for steps in run.epoch():
                progress.advance(task, steps)
            record = run.record()
            last = {name: values[-1] for name, values in record["history"].items()}
            if None in last.values():
                raise RuntimeError(f"training diverged in epoch {epoch}: the loss is not finite")
            folder.keep(run.model, record, extras)
            print(
                f"epoch {epoch}/{epochs}  loss {last['train_loss']:.4f}  train {last['train_accuracy']:.2%}  "
                f"test {last['test_accuracy']:.2%}  {last['seconds']:.2f} s",
                flush=True,
            )


def _summarize(folder: RunFolder, epochs: int, seconds: float) -> None:
    if (record := folder.record) is None:
        print("Stopped before an epoch was saved.")
        return
    done, in_steps = record["epochs_done"], record["history"].get("step_seconds")
    if done < epochs:
        print(f"Stopped early; epoch {done} of {epochs} is kept.")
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
    model, extras = load(file, device=chosen, dtype=torch.float32), load_extras(file)
    if (data := data or extras.get("data")) is None:
        raise ValueError(f"{file} does not say what it was trained on; pass --data")
    trained_from = Path(extras.get("data_dir", DATA_DIR))
    images = load_images(data, data_dir or (trained_from if trained_from.is_dir() else DATA_DIR))
    if model.in_features != (pixels := images.test_x.shape[1]):
        raise ValueError(f"{file} takes {model.in_features} inputs, but {data} has {pixels} pixels")
    found = scores(predict(model, images.test_x.to(chosen)).argmax(1).cpu(), images.test_y)
    accuracy = found["test_accuracy"]
    print(f"test_accuracy {accuracy:.4f} ({accuracy:.2%} of {len(images.test_y):,} images of {data})")
    print(f"macro F1 {found['f1']:.4f}")
    print("mistakes by class", *found["errors_by_class"])


def reproduce(
    experiments: Annotated[
        list[str],
        Argument(help="table1, table2, table3, figure5, figure6, figure7, search, best, questions, or all."),
    ],
    data: Annotated[str | None, Option(help="Only mnist, or only fashion-mnist.")] = None,
    data_dir: DataDir = DATA_DIR,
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
