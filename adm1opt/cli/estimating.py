"""The commands that run an estimator, or train one."""

import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import bulletin, outlook, progress_bar, summary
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
    Network,
    Out,
    PlantFile,
    Plot,
    Report,
    Seed,
    Solver,
    Start,
    configured,
    load_plant,
    print_notes,
    read_bounds,
    read_network,
)
from adm1opt.errors import InputError
from adm1opt.estimators.registry import ONLINE, get_estimator_class, get_online_class
from adm1opt.files import replace_atomically
from adm1opt.results import write_table


def _estimate(method: str, plant: "ao.Plant", log: "ao.Log", **options: Any) -> "ao.Estimate":
    with progress_bar() as progress:
        return configured(method, get_estimator_class(method), progress=progress, **options).estimate(plant, log)


def _find_program(name: str | None) -> Path | None:
    return Path(found) if name and (found := shutil.which(name)) else None


def draw(fit: "ao.Estimate", path: Path | None, truth: Any = None) -> None:
    if path:
        with replace_atomically(path) as scratch:
            fit.plot(truth=truth).savefig(scratch)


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
    observer: Network = None,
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
    for flag, path, only in (("solves", solves, "mhe"), ("save-network", save_network, "pinn")):
        if path and method != only:
            raise InputError(f"--{flag} does not apply to --method {method}")
    outputs = [out, parameters, save_plant, plot, report, set_aside, solves, save_network]
    plant = load_plant(plant_file, outputs, [*log_files, observer, _find_program(solver)])
    print_notes(log := plant.read_log(*log_files, start=start, end=end))
    chosen = None if blocks is None else blocks.replace(",", " ").split()
    options: dict[str, Any] = {"limit": limit, "solver": solver, "element": element, "blocks": chosen, "feed": feed}
    options |= {"horizon": horizon, "every": every, "bounds": read_bounds(bound), "network": read_network(observer)}
    fit: Any = _estimate(method, plant, log, **options, window=window, bands=bands, seed=seed, device=device)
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
    draw(fit, plot)
    print(summary(fit))
    if report:
        with progress_bar() as progress:
            print(ao.report(fit, report, progress=progress))
    print(f"Wrote {out}" + f" and {report}" * bool(report))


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
    observer: Network = None,
    max_seconds: Annotated[float | None, typer.Option(help="MHE: the limit on a step's solves. Default: 10.")] = None,
) -> None:
    """Keep up with a growing log, and append an estimate for each row. Run it again to resume."""
    checkpoint = checkpoint or Path(f"{out}.checkpoint")
    plant = load_plant(plant_file, [out, checkpoint], [*log_files, observer, _find_program(solver)])
    moving = {"horizon": horizon, "every": every, "bounds": read_bounds(bound), "max_seconds": max_seconds}
    moving["network"] = read_network(observer)
    estimator = configured(method, get_online_class(method), limit=limit, solver=solver, element=element, **moving)
    pace: dict[str, Any] = {"start": start, "late": late, "interval": interval, "once": once}
    tell = partial(print, file=sys.stderr, flush=True)
    for now in ao.follow(estimator, plant, *log_files, out=out, checkpoint=checkpoint, tell=tell, **pace):
        print(bulletin(now), flush=True)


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
    log = plant.read_log(*log_files, start=start, end=end) if log_files else None
    if observer and not log:
        raise InputError("--observer is tuned on a log; name one after the plant file")
    if log:
        print_notes(log)
        check_tunable(log)
    shared: dict[str, Any] = {"seed": seed or 0, "device": device or "cpu"}
    length: dict[str, Any] = {"steps": steps} if steps else {}
    with progress_bar() as progress:
        trained = ao.Observer(read_network(observer), progress=progress)
        if not observer:
            trained, length = trained.train(plant, **shared, **length), {}
            trained.save(out)  # so that a log which cannot be fitted does not cost the training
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
    observer: Network = None,
) -> None:
    """Estimate the state at a log's end, and forecast from there under a planned feed."""
    from adm1opt.digester.plans import read_plan

    plant = load_plant(plant_file, [out, plot], [*log_files, plan, observer])
    log, planned = plant.read_log(*log_files, start=start, end=end), read_plan(plant, plan)
    print_notes(log)
    print_notes(planned)
    fit = _estimate(method, plant, log, limit=limit, network=read_network(observer))
    ahead = fit.forecast(planned)
    ahead.to_csv(out)
    draw(ahead, plot)
    print(f"{summary(fit)}\n{outlook(ahead)}\nWrote {out}")
