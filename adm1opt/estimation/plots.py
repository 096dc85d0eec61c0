"""Estimates as pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.dates as dates
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adm1opt.core.species import ORGANIC, UNITS

if TYPE_CHECKING:
    from adm1opt.estimation.estimate import Estimate

_TITLES = {
    "FOS_TAC": "FOS/TAC",
    "Q_gas": "Biogas",
    "pH": "pH",
    "S_ac": "Acetate",
    "S_pro": "Propionate",
    "X_ac": "Acetate degraders",
}
_ABOVE: dict[str, Any] = {"loc": "outside upper center"}
_BLUE, _GREY = "#1f6fb2", "#8c8c8c"


def plot_estimate(estimate: "Estimate", names: Sequence[str] | None, truth: pd.DataFrame | None) -> Figure:
    """One panel for each name, two abreast."""
    names = names or [name for name in _TITLES if name in estimate.values] or list(estimate.values.columns)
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
    value = estimate[name]
    for sensor in estimate.problem.model.instruments:
        if sensor.output == name and len(estimate.problem.used):
            seen = estimate.readings["value"][estimate.readings["sensor"] == sensor.name]
            axes.plot(seen / sensor.scale, ".", color=_GREY, markersize=2 if len(seen) > 300 else 4, label="readings")
    if name in estimate.std:
        reach = 2 * estimate.std[name]
        low = (value - reach).clip(lower=0 if name in estimate.problem.model.dae.positive else None)
        axes.fill_between(value.index, low, value + reach, color=_BLUE, alpha=0.25, linewidth=0, label="±2σ")
    axes.plot(value, color=_BLUE, label="estimate")
    if truth is not None and name in truth:
        axes.plot(truth[name].reindex(value.index), "--", color="black", linewidth=1, label="truth")

    if name == "FOS_TAC" and axes.get_ylim()[1] > 10:  # a soured digester would flatten all that led up to it
        axes.set(yscale="log", ylim=(value.min() / 2, None))
    unit = "kg COD/m³" if name in ORGANIC else UNITS.get(name, "").replace("m3", "m³")
    axes.set_title(_TITLES.get(name, name) + (f" ({unit})" if unit else ""), loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    if isinstance(value.index, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(tz=value.index.tz)
        axes.xaxis.set(
            major_locator=locator,
            major_formatter=dates.ConciseDateFormatter(locator, value.index.tz, show_offset=False),
        )
