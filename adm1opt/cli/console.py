"""What the commands show while they run, and when they are done."""

import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from adm1opt.adm1da.species import TITRATOR_OUTPUTS, get_plain_name
from adm1opt.digester.system import get_log, get_plant
from adm1opt.runtime import Progress

if TYPE_CHECKING:
    import pandas as pd

    from adm1opt.inference.estimate import Estimate
    from adm1opt.online.now import Now

_MOST_BOUTS = 20


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, which goes away when the work ends. Elsewhere standard error is kept for errors."""
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        stages: dict[str, progress.TaskID] = {}

        def show(stage: str, done: float | None) -> None:
            if stage not in stages:
                for task in stages.values():
                    bar.update(task, total=1, completed=1)
                stages[stage] = bar.add_task(stage, total=None if done is None else 1)
            bar.update(stages[stage], completed=done)

        yield show


def summary(fit: "Estimate") -> str:
    """The last state, how well each sensor is followed, and which parameters the log informed."""
    informed, statistics = fit.parameters.index[fit.parameters["informed"]], fit.statistics
    work = f"Converged in {statistics['iterations']} iterations" if "iterations" in statistics else "Estimated"
    if "solves" in statistics:
        work = "{solves} solves ({rescued} rescued, {failed} failed), {iterations} iterations, {seconds:.1f} s"
        work = work.format(**statistics)
    if "gap" in statistics:
        work = "Trained {windows} window(s) in {steps} steps; a re-simulation is {gap:.2g}% off".format(**statistics)
    lines = [
        *_last_row(fit, work),
        "Readings against the fit, RMS (about 1 sigma is as expected; well above, the bands are too narrow):",
        *(
            f"  {name:12} {row['rms']:10.4g} = {row['sigmas']:.2f} sigma, {row['count']:.0f} readings"
            for name, row in fit.misfit.iterrows()
        ),
    ]
    if silent := [s.name for s in fit.problem.model.instruments if s.name not in fit.misfit.index]:
        lines.append(f"No readings of: {', '.join(silent)}")
    if len(fit.set_aside):
        lines += set_aside(fit.set_aside)
    for kind, own in fit.incidents[fit.incidents["kind"] != "spike"].groupby("kind"):
        lines.append(f"{str(kind).capitalize()} {len(own)} time(s), first at {own.index[0]}: {own['detail'].iloc[0]}")
    if "lost" in fit.table and (lost := fit.times[fit["lost"] > 0]).size:
        lines.append(f"Do not believe the {lost.size} row(s) marked as lost, from {lost[0]} to {lost[-1]}")
    for label, names in (("Informed by the log", informed), ("Not informed", fit.uninformed)):
        if len(names):
            lines.append(textwrap.fill(f"{label}: {', '.join(names)}", 100, subsequent_indent="  "))
    if (log := get_log(fit.problem)) and (gaps := log.gaps):
        lines.append(f"The feed is unknown in {len(gaps)} gap(s), the first from {gaps[0][0]} to {gaps[0][1]}")
    return "\n".join(lines)


def set_aside(readings: "pd.DataFrame") -> list[str]:
    """The first bouts of each fault."""
    from adm1opt.plant.screening import group_episodes

    bouts = group_episodes(readings)
    lines = [
        f"Set aside: {len(readings)} reading(s)"
        + f", of which the first {_MOST_BOUTS} bouts" * (len(bouts) > _MOST_BOUTS)
    ]
    for sensor, reason, first, last, count in bouts.head(_MOST_BOUTS).to_numpy():
        lines.append(f"  {sensor:12} {reason}: " + (f"{count} from {first} to {last}" if count > 1 else f"{first}"))
    return lines


def bulletin(now: "Now") -> str:
    """A line for a row of a run, and one for each incident."""
    ratio = get_plant(now.estimate.problem).alarm_quantity
    line = f"{now.time.isoformat()}  {get_plain_name(ratio)} {now[ratio]:.3f} +- {now.std[ratio]:.3f}"
    line += f"  alarm {now.alarm_probability:4.0%}" + "  lost" * now.lost
    if now.solve:
        line += f"  {now.solve.status}"
        line += f", {now.solve.iterations} iterations in {now.solve.seconds:.2f} s" * bool(now.solve.window)
    return "\n".join([line, *(f"  {kind}: {detail}" for kind, detail in now.incidents.to_numpy())])


def outlook(forecast: "Estimate") -> str:
    """A forecast's last state, and its highest risk."""
    risk, ratio = (
        forecast["alarm_probability"],
        get_plain_name(get_plant(forecast.problem).alarm_quantity).replace("titrated", "Titrated"),
    )
    highest = f"{ratio} is likeliest to be above {forecast.limit:g} at {risk.idxmax()}: {risk.max():.0%}"
    return "\n".join([*_last_row(forecast, "Forecast"), highest])


def _last_row(fit: "Estimate", title: str) -> list[str]:
    last = fit.table.iloc[-1]
    caveat = ", only predicted" * (last.get("status") == "predicted")
    titrated = TITRATOR_OUTPUTS[::-1] if get_plant(fit.problem).alarm_quantity in TITRATOR_OUTPUTS else ()
    remarks = dict.fromkeys(titrated, "  as this plant's titrator would show it")
    remarks |= dict.fromkeys(("FOS_TAC", "VFA"), "  of the true acids" if titrated else "") | {"pH": "", "Q_ch4": ""}
    width = max(8, *map(len, remarks))
    return [
        f"{title}. At {fit.times[-1].isoformat()}{caveat}, +- 1 sigma:",
        *(
            f"  {name:{width}} {last[name]:10.4g} +- {last[f'{name}_std']:<7.2g}{remark}".rstrip()
            for name, remark in remarks.items()
        ),
    ]
