"""What the commands show while they run, and when they are done."""

import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import adm1opt as ao
from adm1opt.adm1da.species import TITRATOR_OUTPUTS, get_plain_name
from adm1opt.dae.names import get_local_name, get_unit_name, qualify_keys
from adm1opt.files import replace_atomically
from adm1opt.runtime import Progress

if TYPE_CHECKING:
    import pandas as pd

_LEAST_VENTED = 0.02  # The share of the gas from which a forecast speaks of its loss.
_MAX_EPISODES = 20


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show a bar for each stage on a terminal, until the work ends. Elsewhere standard error is kept for errors."""
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    stages: dict[str, progress.TaskID] = {}

    def update(stage: str, done: float | None) -> None:
        if stage not in stages:
            for task in stages.values():
                bar.update(task, total=1, completed=1)
            stages[stage] = bar.add_task(stage, total=None if done is None else 1)
        bar.update(stages[stage], completed=done)

    with bar:
        yield update


def save_plot(fit: "ao.Estimate", path: Path | None, truth: "pd.DataFrame | None" = None) -> None:
    """Plot an estimate's main states into a file, if one is named."""
    if path:
        with replace_atomically(path) as scratch:
            fit.plot(truth=truth).savefig(scratch)


def describe_estimate(fit: "ao.Estimate") -> str:
    """Describe an estimate's last state, how well each sensor is followed, and which parameters the log informed."""
    from adm1opt.digester.condition import list_upsets
    from adm1opt.digester.system import get_log, get_plant

    if "gap" in fit.statistics:
        work = "Trained {windows} window(s) in {steps} steps; a re-simulation is {gap:.2g}% off"
    elif "solves" in fit.statistics:
        work = "{solves} solves ({rescued} rescued, {failed} failed), {iterations} iterations, {seconds:.1f} s"
    else:
        work = "Converged in {iterations} iterations" if "iterations" in fit.statistics else "Estimated"
    lines = _describe_last_row(fit, work.format_map(fit.statistics))
    lines += [textwrap.fill(sentence, 100, subsequent_indent="  ") for sentence in list_upsets(fit.upsets)]
    if not get_plant(fit.problem).is_one_tank:
        lines.append("Methane over the whole log:")
        lines += [
            f"  {mean:10.4g} m³/d {share:6.1%}  {name}" for name, mean, share in ao.methane_balance(fit).itertuples()
        ]
    lines.append("Readings against the fit, RMS (about 1 sigma is as the plant file states):")
    for name, row in fit.misfit.iterrows():
        lines.append(f"  {name:12} {row['rms']:10.4g} = {row['sigmas']:.2f} sigma, {row['count']:.0f} readings")
    if unread := [name for name in fit.problem.model.instrument_names if name not in fit.misfit.index]:
        lines.append(f"No readings of: {', '.join(unread)}")
    if len(fit.set_aside):
        lines += describe_set_aside(fit.set_aside)
    for kind, rows in fit.incidents[fit.incidents["kind"] != "spike"].groupby("kind"):
        lines.append(
            f"{str(kind).capitalize()} {len(rows)} time(s), first at {rows.index[0]}: {rows['detail'].iloc[0]}"
        )
    if "lost" in fit.table and (lost := fit.times[fit["lost"] > 0]).size:
        lines.append(f"Do not believe the {lost.size} row(s) marked as lost, from {lost[0]} to {lost[-1]}")
    informed = fit.parameters.index[fit.parameters["informed"]]
    for label, names in (("Informed by the log", informed), ("Not informed", fit.uninformed)):
        if len(names):
            lines.append(textwrap.fill(f"{label}: {', '.join(names)}", 100, subsequent_indent="  "))
    if (log := get_log(fit.problem)) and (gaps := log.gaps):
        lines.append(f"The feed is unknown in {len(gaps)} gap(s), the first from {gaps[0][0]} to {gaps[0][1]}")
    return "\n".join(lines)


def describe_set_aside(readings: "pd.DataFrame") -> list[str]:
    """Return a heading, and a line for each of the first episodes in which readings were set aside."""
    from adm1opt.plant.screening import group_episodes

    episodes = group_episodes(readings)
    lines = [f"Set aside: {len(readings)} reading(s)"]
    if len(episodes) > _MAX_EPISODES:
        lines[0] += f", of which the first {_MAX_EPISODES} bouts"
    for sensor, reason, first, last, count in episodes.head(_MAX_EPISODES).to_numpy():
        lines.append(f"  {sensor:12} {reason}: " + (f"{count} from {first} to {last}" if count > 1 else f"{first}"))
    return lines


def describe_now(now: "ao.Now") -> str:
    """Describe a row of a run in one line, and each of its incidents in another."""
    ratio = str(now.estimate.alarm_quantity)
    line = f"{now.time.isoformat()}  {get_plain_name(ratio)} {now[ratio]:.3f} +- {now.std[ratio]:.3f}"
    line += f"  alarm {now.alarm_probability:4.0%}"
    if now.lost:
        line += "  lost"
    if len(upsets := now.upsets):
        cause, subject, probability = upsets.iloc[0][["cause", "subject", "probability"]]
        line += f"  upset: {cause} {subject}".rstrip() + f" {probability:.0%}"
    if now.solve:
        line += f"  {now.solve.status}"
        if now.solve.window:
            line += f", {now.solve.iterations} iterations in {now.solve.seconds:.2f} s"
    return "\n".join([line, *(f"  {kind}: {detail}" for kind, detail in now.incidents.to_numpy())])


def describe_forecast(forecast: "ao.Estimate") -> str:
    """Describe a forecast's last state, and its highest risk."""
    from adm1opt.inference.bands import get_alarm_column

    risk = forecast["alarm_probability"]
    model = forecast.problem.model
    worst = max(model.alarms, key=lambda name: forecast[get_alarm_column(model, name)].max())
    ratio = get_plain_name(worst).replace("titrated", "Titrated")
    highest = f"{ratio} is likeliest to be above {forecast.limit:g} at {risk.idxmax()}: {risk.max():.0%}"
    return "\n".join([*_describe_last_row(forecast, "Forecast"), highest, *_describe_store_ends(forecast)])


def _describe_store_ends(forecast: "ao.Estimate") -> list[str]:
    """Say when a plant's gas store is expected to run empty, or to let gas off."""
    if "store_level" not in forecast.values:
        return []
    ahead = forecast.values.iloc[1:]
    ends = {
        "be empty, so that its consumers get less than is planned,": ahead["store_level"] <= 0,
        "let gas off": ahead["Q_vented"] > _LEAST_VENTED * ahead["Q_gas"],
    }
    return [f"The gas store is expected to {words} from {rows.idxmax()}" for words, rows in ends.items() if rows.any()]


def _describe_last_row(fit: "ao.Estimate", title: str) -> list[str]:
    last = fit.table.iloc[-1]
    remarks: dict[str, str] = {}
    for alarm in fit.problem.model.alarms:
        tank = get_unit_name(alarm)
        of_tank = dict.fromkeys(("FOS_TAC", "VFA", "pH", "Q_ch4"), "")
        if get_local_name(alarm) in TITRATOR_OUTPUTS:
            titrated = dict.fromkeys(TITRATOR_OUTPUTS[::-1], "  as this plant's titrator would show it")
            of_tank = titrated | of_tank | dict.fromkeys(("FOS_TAC", "VFA"), "  of the true acids")
        remarks |= qualify_keys(tank, of_tank)
    remarks |= {name: "" for name in ("Q_ch4", "store_level") if name in last}
    width = max(8, *map(len, remarks))
    caveat = ", only predicted" if last.get("status") == "predicted" else ""
    lines = [f"{title}. At {fit.times[-1].isoformat()}{caveat}, +- 1 sigma:"]
    for name, remark in remarks.items():
        lines.append(f"  {name:{width}} {last[name]:10.4g} +- {last[f'{name}_std']:<7.2g}{remark}".rstrip())
    return lines
