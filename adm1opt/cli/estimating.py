"""The commands that run an estimator, or train one."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import describe_estimate, describe_forecast, describe_now, save_plot, show_progress
from adm1opt.cli.options import (
    Bound,
    Device,
    Element,
    End,
    Every,
    Horizon,
    Limit,
    LogFiles,
    Method,
    ObserverFile,
    Out,
    PlantFile,
    Plot,
    Report,
    Seed,
    Solver,
    Start,
    load_plant,
    print_notes,
    read_log,
)
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.registry import ONLINE, get_estimator_class, get_online_class

_OPTION_NAMES = {"bounds": "bound", "network": "observer"}  # All other settings have options of their own name.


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
    report: Report = None,
    set_aside: Annotated[Path | None, typer.Option(help="Also write each unused reading and its reason (CSV).")] = None,
    limit: Limit = None,
    solver: Solver = None,
    element: Element = None,
    horizon: Horizon = None,
    every: Every = None,
    bound: Bound = None,
    observer: ObserverFile = None,
    window: Annotated[str | None, typer.Option(help="PINN: the longest that one network covers. Default: 6d.")] = None,
    bands: Annotated[str | None, typer.Option(help="PINN: laplace (the default) or dropout.")] = None,
    seed: Seed = None,
    device: Device = None,
    save_network: Annotated[Path | None, typer.Option(help="PINN: also write the fit, for PINN.load.")] = None,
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
    from adm1opt.results import write_table

    for flag, path, only in (("solves", solves, "mhe"), ("save-network", save_network, "pinn")):
        if path and method != only:
            raise InputError(f"--{flag} does not apply to --method {method}")
    outputs = [out, parameters, save_plant, plot, report, set_aside, solves, save_network]
    plant = load_plant(plant_file, outputs, [*log_files, observer, _find_program(solver)])
    log = read_log(plant, log_files, start, end)
    settings: dict[str, Any] = {"limit": limit, "solver": solver, "element": element, "horizon": horizon}
    settings.update(every=every, window=window, bands=bands, seed=seed, device=device, feed=feed)
    if blocks is not None:
        settings["blocks"] = blocks.replace(",", " ").split()
    with _explain_failure(log, plot, report, set_aside), show_progress() as progress:
        fit = _make_estimator(method, bound, observer, progress=progress, **settings).estimate(plant, log)
    fit.to_csv(out)
    if save_network:
        fit.save(save_network)
    if set_aside:
        write_table(fit.set_aside, set_aside)
    if solves:
        write_table(fit.solves, solves)
    if parameters:
        write_table(fit.parameters.join(fit.correlation), parameters)
    if save_plant:
        fit.fitted_plant().save(save_plant)
    save_plot(fit, plot)
    print(describe_estimate(fit))
    if report:
        with show_progress() as progress:
            print(ao.report(fit, report, progress=progress))
    print(f"Wrote {out} and {report}" if report else f"Wrote {out}")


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
    observer: ObserverFile = None,
    max_seconds: Annotated[float | None, typer.Option(help="MHE: the limit on a step's solves. Default: 10.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="Also keep a page with the plant's condition current (HTML).")
    ] = None,
) -> None:
    """Keep up with a growing log, and append an estimate for each row. Run it again to resume."""
    checkpoint = checkpoint or Path(f"{out}.checkpoint")
    plant = load_plant(plant_file, [out, checkpoint, report], [*log_files, observer, _find_program(solver)])
    get_online_class(method)  # This refuses a whole-record method.
    settings = {"limit": limit, "solver": solver, "element": element, "horizon": horizon, "every": every}
    estimator = _make_estimator(method, bound, observer, max_seconds=max_seconds, **settings)
    timing: dict[str, Any] = {"start": start, "late": late, "interval": interval, "once": once}
    if report:
        timing["caught_up"] = lambda now: ao.report_status(now, out, report)
    tell = partial(print, file=sys.stderr, flush=True)
    now = None
    try:
        for now in ao.follow(estimator, plant, *log_files, out=out, checkpoint=checkpoint, tell=tell, **timing):
            print(describe_now(now), flush=True)
    except SolverError as error:
        if report and now:
            ao.report_status(now, out, report, str(error))
        raise


def train(
    plant_file: PlantFile,
    out: Annotated[Path, typer.Option(help="The observer file to write.")],
    log_files: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG...]", help="The plant's own log, to tune the observer on.")
    ] = None,
    observer: Annotated[Path | None, typer.Option(help="Tune this observer, and train none anew.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of training or, with --observer, of tuning.")] = None,
    seed: Seed = None,
    device: Device = None,
    start: Start = None,
    end: End = None,
) -> None:
    """Train an observer on twins of a plant, and tune it on a log if one is given."""
    from adm1opt.estimators.observer.training import check_tunable

    plant = load_plant(plant_file, [out], [*(log_files or ()), observer])
    log = read_log(plant, log_files, start, end) if log_files else None
    if log:
        check_tunable(log)
    elif observer:
        raise InputError("--observer is tuned on a log; name one after the plant file")
    shared: dict[str, Any] = {"seed": seed or 0, "device": device or "cpu"}
    length: dict[str, Any] = {"steps": steps} if steps else {}
    with show_progress() as progress:
        trained = ao.Observer(_read_network(observer), progress=progress)
        if not observer:
            trained = trained.train(plant, **shared, **length)
            trained.save(out)  # A log that cannot be fitted must not cost the training.
            length = {}
        if log:
            trained.tune(plant, log, **shared, **length).save(out)
    print(f"Wrote {out}")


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
    observer: ObserverFile = None,
) -> None:
    """Estimate the state at a log's end, and forecast from there under a planned feed."""
    from adm1opt.digester.plans import read_plan

    plant = load_plant(plant_file, [out, plot], [*log_files, plan, observer])
    log = read_log(plant, log_files, start, end)
    planned = read_plan(plant, plan)
    print_notes(planned)
    with _explain_failure(log, plot), show_progress() as progress:
        fit = _make_estimator(method, observer=observer, limit=limit, progress=progress).estimate(plant, log)
    ahead = fit.forecast(planned)
    ahead.to_csv(out)
    save_plot(ahead, plot)
    print(f"{describe_estimate(fit)}\n{describe_forecast(ahead)}\nWrote {out}")


@contextmanager
def _explain_failure(
    log: "ao.Log", plot: Path | None, report: Path | None = None, set_aside: Path | None = None
) -> Iterator[None]:
    """If an estimate fails, write the named files that show why. The failure stands, whatever comes of that."""
    from adm1opt.results import write_table

    try:
        yield
    except SolverError as error:
        writers: dict[Path | None, Callable[[Any, Any], object]] = {
            plot: save_plot,
            set_aside: lambda attempt, path: write_table(attempt.set_aside, path),
            report: lambda attempt, path: ao.report(attempt, path, log),
        }
        for path, write in writers.items():
            if path and error.attempt:
                with suppress(SolverError):
                    write(error.attempt, path)
                    print(f"Wrote {path}, of an attempt that failed", file=sys.stderr)
        raise


def _make_estimator(method: str, bound: list[str] | None = None, observer: Path | None = None, **settings: Any) -> Any:
    """Make a method's estimator from the options. Those that are None keep its default."""
    settings.update(bounds=_parse_bounds(bound) if bound else None, network=_read_network(observer))
    given = {name: value for name, value in settings.items() if value is not None}
    estimator = get_estimator_class(method)
    if unknown := sorted(given.keys() - {field.name for field in fields(estimator)}):
        option = _OPTION_NAMES.get(unknown[0], unknown[0]).replace("_", "-")
        raise InputError(f"--{option} does not apply to --method {method}")
    return estimator(**given)


def _parse_bounds(texts: list[str]) -> dict[str, tuple[float | None, float | None]]:
    bounds = {}
    for text in texts:
        name, _, sides = map(str.strip, text.rpartition("="))
        try:
            low, high = (float(side) if side.strip() else None for side in sides.split(":"))
        except ValueError:
            raise InputError(f"--bound {text}: should be NAME=LOW:HIGH, with either side empty if it is open") from None
        if name in bounds:
            raise InputError(f"--bound {name} is given twice; give both sides at once, as in {name}=LOW:HIGH")
        bounds[name] = (low, high)
    return bounds


def _read_network(path: Path | None) -> Any:
    return ao.Observer.load(path).network if path else None


def _find_program(name: str | None) -> Path | None:
    return Path(found) if name and (found := shutil.which(name)) else None
