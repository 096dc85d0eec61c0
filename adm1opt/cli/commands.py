"""The commands. Each is a thin layer over the Python call of the same name."""

import itertools
import sys
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import bulletin, outlook, progress_bar, summary
from adm1opt.errors import InputError, SolverError
from adm1opt.files import check_outputs, replacing, write_table
from adm1opt.methods import METHODS, ONLINE, estimator_class, online_class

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
Solver = Annotated[str | None, typer.Option(help="An ipopt or pounce executable, in place of the built-in IPOPT.")]
Horizon = Annotated[str | None, typer.Option(help="MHE: the window's length. Default: 1d.")]
Element = Annotated[str | None, typer.Option(help="The longest finite element. Default: 12h, for MHE 6h.")]
Every = Annotated[str | None, typer.Option(help="MHE: the time between solves. Default: 1h, or each row with --bound.")]
Bound = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=LOW:HIGH", help="MHE: as in acetate=:3 or k_m_ac=4:10. May be repeated."),
]


def _bounds(texts: list[str] | None) -> dict[str, tuple[float | None, float | None]] | None:
    bounds = {}
    for text in texts or ():
        name, _, sides = (part.strip() for part in text.rpartition("="))
        try:
            low, high = (float(side) if side.strip() else None for side in sides.split(":"))
        except ValueError:
            raise InputError(f"--bound {text}: should be NAME=LOW:HIGH, with either side empty if it is open") from None
        if name in bounds:
            raise InputError(f"--bound {name} is given twice; give both sides at once, as in {name}=LOW:HIGH")
        bounds[name] = (low, high)
    return bounds or None


def _configured(method: str, estimator: Any, **options: Any) -> Any:
    """Options that are None keep the estimator's default."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - {setting.name for setting in fields(estimator)}:
        raise InputError(f"--{name.replace('bounds', 'bound').replace('_', '-')} does not apply to --method {method}")
    return estimator(**given)


def _estimate(method: str, plant: "ao.Plant", log: "ao.Log", **options: Any) -> "ao.Estimate":
    with progress_bar() as progress:
        return _configured(method, estimator_class(method), progress=progress, **options).estimate(plant, log)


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
    solver: Solver = None,
    element: Element = None,
    horizon: Horizon = None,
    every: Every = None,
    bound: Bound = None,
    solves: Annotated[
        Path | None, typer.Option(help="MHE: also write each row's status, iterations and seconds (CSV).")
    ] = None,
    blocks: Annotated[
        str | None, typer.Option(help="UKF: correct only these blocks of states, as in methanogenesis,charge_balance.")
    ] = None,
    feed: Annotated[
        str | None, typer.Option(help="UKF: reported (with its stated error; the default) or known.")
    ] = None,
) -> None:
    """Estimate states and kinetics from a log."""
    check_outputs([out, parameters, save_plant, plot, solves], [plant_file, *log_files])
    if solves and method != "mhe":
        raise InputError(f"--solves does not apply to --method {method}")
    plant = ao.Plant.load(plant_file)
    log = plant.read_log(*log_files, start=start, end=end)
    chosen = None if blocks is None else blocks.replace(",", " ").split()
    moving = {"horizon": horizon, "every": every, "bounds": _bounds(bound)}
    fit = _estimate(method, plant, log, limit=limit, solver=solver, element=element, blocks=chosen, feed=feed, **moving)
    fit.to_csv(out)
    if solves and fit.solves is not None:
        write_table(fit.solves, solves)
    if parameters:
        write_table(fit.parameters.join(fit.correlation), parameters)
    if save_plant:
        fit.fitted_plant().save(save_plant)
    _draw(fit, plot)
    print(f"{summary(fit)}\nWrote {out}")


@app.command()
def follow(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Out,
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(ONLINE)}.")] = "mhe",
    checkpoint: Annotated[Path | None, typer.Option(help="Where the run is kept. Default: OUT.checkpoint.")] = None,
    once: Annotated[bool, typer.Option("--once", help="End after the rows that are there, as for a timer.")] = False,
    interval: Annotated[str, typer.Option(help="The time between looks at the files.")] = "1s",
    late: Annotated[str, typer.Option(help="How late a value for an earlier time may come.")] = "14d",
    start: Start = None,
    limit: Limit = None,
    solver: Solver = None,
    element: Element = None,
    horizon: Horizon = None,
    every: Every = None,
    bound: Bound = None,
    max_seconds: Annotated[float | None, typer.Option(help="MHE: the limit on a step's solves. Default: 10.")] = None,
) -> None:
    """Keep up with a growing log, and append an estimate for each row. Run it again to resume."""
    check_outputs([out, checkpoint], [plant_file, *log_files])
    moving = {"horizon": horizon, "every": every, "bounds": _bounds(bound), "max_seconds": max_seconds}
    estimator = _configured(method, online_class(method), limit=limit, solver=solver, element=element, **moving)
    pace: dict[str, Any] = {"start": start, "late": late, "interval": interval, "once": once}
    plant, tell = ao.Plant.load(plant_file), partial(print, file=sys.stderr, flush=True)
    for now in ao.follow(estimator, plant, *log_files, out=out, checkpoint=checkpoint, tell=tell, **pace):
        print(bulletin(now), flush=True)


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
