"""The program: its list of commands and its exit status, and the commands `simulate` and `demo`."""

import io
import itertools
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import adm1opt as ao
from adm1opt.cli import checks, estimating, setting_up
from adm1opt.cli.console import describe_estimate, save_plot, show_progress
from adm1opt.cli.options import End, LogFiles, Out, PlantFile, Start, load_plant, read_log
from adm1opt.errors import InputError, SolverError

_DEMO_FILES = ("plant.toml", "log.csv", "truth.csv", "kinetics.csv", "estimate.csv", "demo.png")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"adm1opt {version('adm1opt')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Estimate what is happening inside an anaerobic digester."""


app.command()(setting_up.init)
app.command()(setting_up.check)
app.command()(estimating.estimate)
app.command()(estimating.follow)
app.command()(estimating.train)
app.command()(estimating.forecast)
app.command()(checks.reconcile)
app.command()(checks.study)


@app.command()
def simulate(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Out,
    initial: Annotated[
        Path | None, typer.Option(help="A result table, or one row of each tank's states. Default: a steady state.")
    ] = None,
    form: Annotated[str, typer.Option(help="equilibrium or kinetic.")] = "equilibrium",
    start: Start = None,
    end: End = None,
    fill: Annotated[
        float | None, typer.Option(help="Let the volume vary, starting at this share of the full one.")
    ] = None,
) -> None:
    """Run the model under a log's feed."""
    from adm1opt.logs.state import read_state
    from adm1opt.results import write_table

    plant = load_plant(plant_file, [out], [*log_files, initial])
    log = read_log(plant, log_files, start, end, sensors=False)
    state = read_state(initial, plant.log, log.times[0], plant.all_tanks) if initial else None
    write_table(ao.simulate(plant, log, state, form=form, fill=fill), out)
    print(f"Wrote {out}")


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="The folder to write. Default: a new adm1opt-demo.")] = None,
    days: Annotated[float, typer.Option(min=1, max=365, help="The length of the run.")] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Draws another run.")] = 0,
) -> None:
    """Simulate a plant, estimate it from its noisy log, and plot both."""
    names = (Path(f"adm1opt-demo-{count}" if count > 1 else "adm1opt-demo") for count in itertools.count(1))
    folder = out or next(name for name in names if not os.path.lexists(name))
    if taken := [folder / name for name in _DEMO_FILES if os.path.lexists(folder / name)]:
        raise InputError(f"{taken[0]}: exists already; choose another folder with --out")
    with show_progress() as progress:
        progress("simulating a plant", None)
        twin = ao.twin(ao.example_plant(), "low_high", seed, days=days)
        fit = ao.Collocation(progress=progress).estimate(twin.plant, twin.log)
    twin.save(folder)
    fit.to_csv(folder / "estimate.csv")
    save_plot(fit, folder / "demo.png", twin.truth)
    figures = ao.score([(fit.table, twin.truth)])
    print(describe_estimate(fit))
    print(
        f"Against the truth: the median state is off by {figures['overall']:.1f}%, "
        f"and {figures['coverage']:.0f}% of values lie within 2 sigma."
    )
    print(f"Wrote {folder / 'demo.png'}, and beside it the plant file, the log and the tables")


def main() -> None:
    """Run the command line. Bad input exits with 2 and a failed solve with 1, with a message and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would write its own code page into a file or a pipe.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        sys.exit(app(prog_name="adm1opt", standalone_mode=False) or 0)
    except typer.TyperException as error:
        print(f"error: {error.format_message()}\nSee adm1opt --help.", file=sys.stderr)
        sys.exit(2)
    except (InputError, SolverError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
