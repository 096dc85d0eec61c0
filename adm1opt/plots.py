"""Time series with their bands, as matplotlib draws them for estimates and reports."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.dates as dates
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE = "#1f6fb2"
GREY = "#8c8c8c"
# The formats of ticks that are years apart, months apart and so on, and of the first tick in each larger unit.
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S"]
_FIRST_TICK_FORMATS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
_MAX_LINEAR = 16  # A quantity that passes its limit this many times over gets a logarithmic axis.


class Panel(NamedTuple):
    """One quantity to plot. The other fields are the arguments of the functions that draw it."""

    title: str
    value: pd.Series
    std: pd.Series | None
    positive: bool
    readings: Sequence[pd.Series]
    truth: pd.Series | None
    limit: float | None


def plot_panels(panels: Sequence[Panel]) -> Figure:
    """Draw panels two abreast, under one legend."""
    rows = (len(panels) + 1) // 2
    figure = Figure(figsize=(11, 2.3 * rows + 0.5), layout="constrained")
    legend: dict[str, Artist] = {}
    for position, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, min(len(panels), 2), position)
        for readings in panel.readings:
            draw_readings(axes, readings)
        draw_band(axes, panel.value, panel.std, panel.positive, panel.limit)
        if panel.truth is not None:
            draw_truth(axes, panel.truth)
        label_axes(axes, panel.title, panel.value.index)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend, ncols=len(legend), frameon=False, loc="outside upper center")
    return figure


def draw_readings(axes: Axes, readings: pd.Series) -> None:
    """Draw readings as grey dots."""
    axes.plot(readings, ".", color=GREY, markersize=2 if len(readings) > 300 else 4, label="readings")


def draw_truth(axes: Axes, truth: pd.Series) -> None:
    """Draw a twin's true values as a dashed line."""
    axes.plot(truth, "--", color="black", linewidth=1, label="truth")


def draw_band(
    axes: Axes, value: pd.Series, std: pd.Series | None, positive: bool, limit: float | None, label: str = "estimate"
) -> None:
    """Draw an estimate with its 2σ band, which ends at zero for a positive quantity. `limit` is its alarm's, if any."""
    if std is not None:
        low = (value - 2 * std).clip(lower=0 if positive else None)
        axes.fill_between(value.index, low, value + 2 * std, color=BLUE, alpha=0.25, linewidth=0, label="±2σ")
    axes.plot(value, color=BLUE, label=label)
    if limit and value.max() > 0 and axes.get_ylim()[1] > _MAX_LINEAR * limit:
        axes.set(yscale="log", ylim=(value[value > 0].min() / 2, None))


def label_axes(axes: Axes, title: str, times: pd.Index, size: float = 11, ticks: int = 9) -> None:
    """Give a panel its title, which stays plain text, and its time axis."""
    axes.set_title(title, loc="left", fontsize=size, parse_math=False, y=1)
    axes.spines[["top", "right"]].set_visible(False)
    if isinstance(times, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(times.tz, minticks=ticks // 3, maxticks=ticks)
        formatter = dates.ConciseDateFormatter(locator, times.tz, _TICK_FORMATS, None, _FIRST_TICK_FORMATS, False)
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
