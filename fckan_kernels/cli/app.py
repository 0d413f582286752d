"""The `fckan` command."""

import importlib.metadata
import platform

import torch
import typer

from ..experiments.run import hardware
from ..ops import backend
from . import images, tables
from .export import export

app = typer.Typer(
    help="Kolmogorov-Arnold networks on fused kernels, for tables and images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (
    tables.fit,
    tables.predict,
    tables.discover,
    export,
    images.train,
    images.evaluate,
    images.reproduce,
):
    app.command()(command)


@app.command()
def info() -> None:
    """Show the versions, the hardware, and which backend serves each device."""
    for package in ("fckan_kernels", "torch", "triton"):
        versions = [each.version for each in importlib.metadata.distributions(name=package)]
        print(package, versions[0] if versions else "not installed")
    print(f"python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in backend.BACKENDS:
        try:
            package = backend.load(name)
        except RuntimeError as error:
            print(error)
            continue
        detail = f" ({', '.join(package.instruction_sets())})" if name == "native" else ""
        print(f"the {name} backend is available{detail}")
    for device in map(torch.device, ["cpu", *["cuda"] * torch.cuda.is_available()]):
        print(f"{device}: {hardware(device)}; uses the {backend.backend_name(device.type)} backend")


def main() -> None:
    try:
        app(prog_name="fckan")
    except (OSError, RuntimeError, ValueError) as error:
        typer.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        raise SystemExit(1) from None
