"""Estimates as pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.dates as dates
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adm1opt.adm1da.species import meaning, unit_of

if TYPE_CHECKING:
    from adm1opt.inference.estimate import Estimate

_MAIN = ("Q_gas", "pH", "S_ac", "S_pro", "X_ac")
_DATES = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]  # for ticks that are years apart, months, and so on
_FIRSTS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
_ABOVE: dict[str, Any] = {"loc": "outside upper center"}
BLUE, GREY = "#1f6fb2", "#8c8c8c"


def plot_estimate(estimate: "Estimate", names: Sequence[str] | None, truth: pd.DataFrame | None) -> Figure:
    """One panel for each name, two abreast."""
    main = [name for name in (estimate.alarm_quantity, *_MAIN) if name in estimate.values]
    names = names or main or list(estimate.values.columns)
    rows = (len(names) + 1) // 2
    figure = Figure(figsize=(11, 2.3 * rows + 0.5), layout="constrained")
    legend: dict[str, Artist] = {}
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, min(len(names), 2), position)
        _panel(axes, estimate, name, truth)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend, ncols=len(legend), frameon=False, **_ABOVE)
    return figure


def _panel(axes: Axes, estimate: "Estimate", name: str, truth: pd.DataFrame | None) -> None:
    for sensor in estimate.problem.model.instruments:
        if sensor.output == name and len(estimate.problem.used):
            seen = estimate.readings["value"][estimate.readings["sensor"] == sensor.name]
            draw_readings(axes, seen / sensor.scale)
    draw_band(axes, estimate[name], estimate.std.get(name), name in estimate.problem.model.dae.positive)
    if truth is not None and name in truth:
        draw_truth(axes, truth[name].reindex(estimate.times))
    label_axes(axes, title_of(name), estimate.times)


def draw_readings(axes: Axes, seen: pd.Series) -> None:
    axes.plot(seen, ".", color=GREY, markersize=2 if len(seen) > 300 else 4, label="readings")


def draw_truth(axes: Axes, truth: pd.Series) -> None:
    axes.plot(truth, "--", color="black", linewidth=1, label="truth")


def draw_band(axes: Axes, value: pd.Series, std: pd.Series | None, positive: bool, label: str = "estimate") -> None:
    if std is not None:
        low = (value - 2 * std).clip(lower=0 if positive else None)
        axes.fill_between(value.index, low, value + 2 * std, color=BLUE, alpha=0.25, linewidth=0, label="±2σ")
    axes.plot(value, color=BLUE, label=label)
    # A soured digester would flatten all that led up to it.
    if value.name in ("FOS_TAC", "FOS_TAC_titrated") and axes.get_ylim()[1] > 10:
        axes.set(yscale="log", ylim=(value[value > 0].min() / 2, None))


def title_of(name: str) -> str:
    words, unit = meaning(name), unit_of(name)
    return (words if words == name else words[0].upper() + words[1:]) + (f" ({unit})" if unit else "")


def label_axes(axes: Axes, title: str, times: pd.Index, size: float = 11, ticks: int = 9) -> None:
    """A panel's title, which stays plain text, and its time axis."""
    axes.set_title(title, loc="left", fontsize=size, parse_math=False, y=1)
    axes.spines[["top", "right"]].set_visible(False)
    if isinstance(times, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(times.tz, minticks=ticks // 3, maxticks=ticks)
        formatter = dates.ConciseDateFormatter(locator, times.tz, _DATES, zero_formats=_FIRSTS, show_offset=False)
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
