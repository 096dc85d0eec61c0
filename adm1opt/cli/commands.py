"""The commands. Each is a thin layer over the Python call of the same name."""

import itertools
import sys
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import outlook, progress_bar, summary
from adm1opt.errors import InputError, SolverError
from adm1opt.files import check_outputs, replacing, write_table
from adm1opt.methods import METHODS, estimator_class

_DEMO_FILES = ("plant.toml", "log.csv", "truth.csv", "kinetics.csv", "estimate.csv", "demo.png")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _table_name(path: Path) -> Path:
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"{path}: results are written as CSV, so the name should end in .csv")
    return path


def _plot_name(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return path


PlantFile = Annotated[Path, typer.Argument(metavar="PLANT", help="The plant file (TOML).")]
LogFiles = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Tables: CSV, Excel or Parquet.")]
Out = Annotated[Path, typer.Option(callback=_table_name, help="The result table to write (CSV).")]
Start = Annotated[str | None, typer.Option(metavar="TIME", help="Use no row before this, such as 2026-01-13T06:00.")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="Use no row after this.")]
Method = Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")]
Plot = Annotated[Path | None, typer.Option(callback=_plot_name, help="Also draw the main states (PNG, SVG or PDF).")]
Limit = Annotated[float | None, typer.Option(help="The FOS/TAC that alarm_probability is about. Default: 0.6.")]


def _estimate(method: str, plant: "ao.Plant", log: "ao.Log", **options: Any) -> "ao.Estimate":
    """Options that are None keep the estimator's default."""
    estimator, given = estimator_class(method), {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - {setting.name for setting in fields(estimator)}:
        raise InputError(f"--{name} does not apply to --method {method}")
    with progress_bar() as progress:
        return estimator(**given, progress=progress).estimate(plant, log)


def _draw(fit: "ao.Estimate", path: Path | None, truth: Any = None) -> None:
    if path:
        with replacing(path) as scratch:
            fit.plot(truth=truth).savefig(scratch)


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


@app.command()
def estimate(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Out,
    method: Method = "collocation",
    start: Start = None,
    end: End = None,
    parameters: Annotated[
        Path | None, typer.Option(help="Also write the parameters and their correlations (CSV).")
    ] = None,
    save_plant: Annotated[Path | None, typer.Option(help="Also write a plant file with the fitted parameters.")] = None,
    plot: Plot = None,
    limit: Limit = None,
    solver: Annotated[
        str | None, typer.Option(help="An ipopt or pounce executable, in place of the built-in IPOPT.")
    ] = None,
    blocks: Annotated[
        str | None, typer.Option(help="UKF: correct only these blocks of states, as in methanogenesis,charge_balance.")
    ] = None,
    feed: Annotated[
        str | None, typer.Option(help="UKF: reported (with its stated error; the default) or known.")
    ] = None,
) -> None:
    """Estimate states and kinetics from a log."""
    check_outputs([out, parameters, save_plant, plot], [plant_file, *log_files])
    plant = ao.Plant.load(plant_file)
    log = plant.read_log(*log_files, start=start, end=end)
    chosen = None if blocks is None else blocks.replace(",", " ").split()
    fit = _estimate(method, plant, log, limit=limit, solver=solver, blocks=chosen, feed=feed)
    fit.to_csv(out)
    if parameters:
        write_table(fit.parameters.join(fit.correlation), parameters)
    if save_plant:
        fit.fitted_plant().save(save_plant)
    _draw(fit, plot)
    print(f"{summary(fit)}\nWrote {out}")


@app.command()
def forecast(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Out,
    plan: Annotated[Path, typer.Option(help="The planned feed: a table with the log's time and feed columns.")],
    method: Method = "ukf",
    start: Start = None,
    end: End = None,
    plot: Plot = None,
    limit: Limit = None,
) -> None:
    """Estimate the state at a log's end, and forecast from there under a planned feed."""
    from adm1opt.estimation.forecast import read_plan

    check_outputs([out, plot], [plant_file, *log_files, plan])
    plant = ao.Plant.load(plant_file)
    log, planned = plant.read_log(*log_files, start=start, end=end), read_plan(plant, plan)
    fit = _estimate(method, plant, log, limit=limit)
    ahead = fit.forecast(planned)
    ahead.to_csv(out)
    _draw(ahead, plot)
    print(f"{summary(fit)}\n{outlook(ahead)}\nWrote {out}")


@app.command()
def simulate(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Out,
    initial: Annotated[
        Path | None, typer.Option(help="One row under the 41 state names. Default: a steady state.")
    ] = None,
    form: Annotated[str, typer.Option(help="equilibrium or kinetic.")] = "equilibrium",
    start: Start = None,
    end: End = None,
    fill: Annotated[
        float | None, typer.Option(help="Let the volume vary, starting at this share of the full one.")
    ] = None,
) -> None:
    """Run the model under a log's feed."""
    from adm1opt.plant.state import read_state

    check_outputs([out], [plant_file, *log_files, initial])
    plant = ao.Plant.load(plant_file)
    log = plant.read_log(*log_files, start=start, end=end, sensors=False)
    write_table(ao.simulate(plant, log, read_state(initial, plant.log) if initial else None, form=form, fill=fill), out)
    print(f"Wrote {out}")


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="The folder to write. Default: a new adm1opt-demo.")] = None,
    days: Annotated[float, typer.Option(min=1, max=365, help="The length of the run.")] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Draws another run.")] = 0,
) -> None:
    """Simulate a plant, estimate it from its noisy log, and plot both."""
    names = (Path("adm1opt-demo" + (f"-{count}" if count > 1 else "")) for count in itertools.count(1))
    folder = out or next(name for name in names if not name.exists())
    if taken := [folder / name for name in _DEMO_FILES if (folder / name).exists()]:
        raise InputError(f"{taken[0]}: exists already; choose another folder with --out")
    with progress_bar() as progress:
        progress("simulating a plant", None)
        twin = ao.twin(ao.example_plant(), "low_high", seed, days=days)
        fit = ao.Collocation(progress=progress).estimate(twin.plant, twin.log)
    twin.save(folder)
    fit.to_csv(folder / "estimate.csv")
    _draw(fit, folder / "demo.png", twin.truth)
    figures = ao.score([(fit.table, twin.truth)])
    print(summary(fit))
    print(
        f"Against the truth: the median state is off by {figures['overall']:.1f}%, "
        f"and {figures['coverage']:.0f}% of values lie within 2 sigma."
    )
    print(f"Wrote {folder / 'demo.png'}, and beside it the plant file, the log and the tables")


def main() -> None:
    """Exit with 2 for bad input and 1 for a failed solve, with a message and no traceback."""
    try:
        sys.exit(app(prog_name="adm1opt", standalone_mode=False) or 0)
    except typer.TyperException as error:
        print(f"error: {error.format_message()}\nSee adm1opt --help.", file=sys.stderr)
        sys.exit(2)
    except (InputError, SolverError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
