"""The figures of an estimate that every page shows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adm1opt.adm1da.quantities import get_unit
from adm1opt.adm1da.species import STATES_BY_BLOCK, STRONG_IONS, get_plain_name
from adm1opt.dae.names import get_local_name, get_unit_name, qualify
from adm1opt.digester.model import find_tanks
from adm1opt.digester.system import make_title
from adm1opt.digester.unknowns import SIGNED
from adm1opt.plots import BLUE, GREY, draw_band, draw_readings, draw_truth, label_axes
from adm1opt.schema.sections import RateSection, Sensor

_RED = "#b3261e"
_METHOD_COLOURS = ("#d97706", "#15803d", "#8b3fb8", "#0e7490", "#7c4a21", "#c2417f")
STORE_COURSES = ("Q_gas", "store_level", "store_temperature_c", "Q_engines", "Q_flared", "Q_vented")
_WIDTH = 10.0  # In inches, like all sizes here.
_TICKS_NEAR_ONE = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)


class MethodTables(NamedTuple):
    """What is drawn of one method.

    Attributes:
        table: its result table.
        readings: `sensor`, `value` and `fitted`, by time.
        parameters: `value`, `std`, `prior` and `prior_std`, by name.
    """

    table: pd.DataFrame
    readings: pd.DataFrame
    parameters: pd.DataFrame | None


@dataclass(frozen=True, eq=False)
class EstimateFigures:
    """Draws a `main` result table with its band, under its `label`, and each of the `methods` beside it.

    Attributes:
        sensors: the plant's sensors.
        limit: the alarm limit, which is about the columns `ratios`, one for each tank.
        marks: the times from which something disagrees.
        truth, kinetics: a twin's true states and parameters.
    """

    label: str
    main: pd.DataFrame
    methods: Mapping[str, MethodTables]
    sensors: Mapping[str, Sensor]
    limit: float
    marks: Sequence[Any] = ()
    truth: pd.DataFrame = field(default_factory=pd.DataFrame)
    kinetics: pd.Series | None = None
    ratios: Sequence[str] = ("FOS_TAC",)

    def plot_alarm(self) -> Figure:
        """Plot each tank's FOS/TAC against its limit."""
        figure, panels = make_panels(len(self.ratios), 1, 3.0 if len(self.ratios) == 1 else 2.2)
        for ratio, axes in zip(self.ratios, panels, strict=True):
            self._draw_quantity(axes, ratio)
            if ratio != (true := qualify(get_unit_name(ratio), "FOS_TAC")):
                axes.plot(self.main[true], "-.", color=GREY, linewidth=1, label="of the true acids")
            axes.axhline(self.limit, color=_RED, linewidth=1.2, label=f"alarm limit, {self.limit:g}")
            if axes.get_yscale() == "linear":
                axes.set_ylim(0, max(axes.get_ylim()[1], 1.1 * self.limit))
            label_axes(axes, make_title(ratio), self.main.index)
        return add_legend(figure)

    def plot_store(self) -> Figure | None:
        """Plot the gas that is made, and what becomes of it, if the plant has a store."""
        if not set(STORE_COURSES) <= set(self.main):
            return None
        return self.plot_quantities([name for name in STORE_COURSES if name == "Q_vented" or self.main[name].any()])

    def plot_sensors(self) -> Figure | None:
        """Plot each sensor's readings against each method's fit, if there are any readings."""
        read = {name for tables in self.methods.values() for name in tables.readings["sensor"].unique()}
        if not (names := [name for name in self.sensors if name in read]):
            return None
        first, last = self.main.index[[0, -1]]
        margin = max((last - first) / 50, pd.Timedelta(minutes=1))
        figure, panels = make_panels(len(names), 2, 2.1)
        for name, axes in zip(names, panels, strict=True):
            fits = {method: t.readings[t.readings["sensor"] == name] for method, t in self.methods.items()}
            draw_readings(axes, max(fits.values(), key=len)["value"])
            for method, readings in fits.items():
                axes.plot(readings["fitted"], "-" if len(readings) > 1 else "x", linewidth=1, **self._get_style(method))
            self._draw_marks(axes)
            axes.set_xlim(first - margin, last + margin)
            sensor = self.sensors[name]
            unit = (f"{sensor.unit}/d" if sensor.is_amount else sensor.unit).replace("m3", "m³")
            label_axes(axes, f"{name} ({unit})" if unit else name, self.main.index, 10, 7)
        return add_legend(figure)

    def plot_feeds(self, feeds: Mapping[str, RateSection]) -> Figure | None:
        """Plot each feed's estimated daily mean, from the first table that has them."""
        columns = [f"{name}_estimated" for name in feeds]
        tables = (self.main, *(method.table for method in self.methods.values()))
        if not feeds or (table := next((t for t in tables if set(columns) <= set(t)), None)) is None:
            return None
        # A row's rate is that of the time before it.
        times = pd.DatetimeIndex(table.index)
        days = times.to_series().diff().dt.total_seconds().fillna(1e-9)
        by_day = (times - pd.Timedelta(microseconds=1)).normalize().where(days > 1e-9, times.normalize())
        figure, panels = make_panels(len(feeds), 3, 1.75)
        for name, column, axes in zip(feeds, columns, panels, strict=True):
            daily = (table[column] * days).groupby(by_day).sum() / days.groupby(by_day).sum()
            axes.stairs(daily, [*daily.index, daily.index[-1] + pd.Timedelta(days=1)], color=BLUE, fill=True, alpha=0.6)
            self._draw_marks(axes)
            unit = f"{feeds[name].unit}/d" if feeds[name].is_amount else feeds[name].unit
            label_axes(axes, f"{name} ({unit.replace('m3', 'm³')})", self.main.index, 8.5, 6)
        return figure

    def plot_quantities(self, names: Sequence[str]) -> Figure:
        """Plot some states or outputs."""
        figure, panels = make_panels(len(names), 3, 1.75)
        for name, axes in zip(names, panels, strict=True):
            self._draw_quantity(axes, name)
            words = get_plain_name(get_local_name(name))
            title = name if words == get_local_name(name) else f"{name}: {words}"
            label_axes(axes, f"{title}\n{get_unit(name)}", self.main.index, 8.5, 6)
        return add_legend(figure)

    def plot_blocks(self) -> dict[str, Figure]:
        """Plot every state. Return a figure for each block of each tank, by its heading."""
        return {
            block.replace("_", " ").capitalize() + (tank and f" in {tank}"): self.plot_quantities(
                [qualify(tank, name) for name in names]
            )
            for tank in find_tanks(self.main.columns)
            for block, names in STATES_BY_BLOCK.items()
        }

    def plot_parameters(self) -> Figure | None:
        """Plot each parameter as a factor on its prior. Those that may be zero, such as offsets, are left out."""
        tables = {name: method.parameters for name, method in self.methods.items() if method.parameters is not None}
        prior = next(iter(tables.values()), pd.DataFrame())
        if not (names := [name for name in prior.index if not name.endswith(SIGNED)]):
            return None
        nominal = prior["prior"][names]
        rows = np.arange(len(names))
        figure, (axes,) = make_panels(1, 1, 0.6 + 0.26 * len(names), left=3.9)
        two_sigma = np.exp(2 * np.arcsinh(prior["prior_std"][names] / nominal))
        axes.barh(rows, two_sigma - 1 / two_sigma, 0.8, 1 / two_sigma, color=GREY, alpha=0.25, label="prior, ±2σ")
        for i, (method, table) in enumerate(tables.items()):
            table = table.reindex(names)
            heights = rows + 0.6 * ((i + 0.5) / len(tables) - 0.5)
            factor = table["value"] / nominal
            two_sigma = np.exp(2 * np.arcsinh(table["std"] / table["value"]))
            style = self._get_style(method)
            axes.hlines(heights, factor / two_sigma, factor * two_sigma, style["color"], linewidth=1)
            axes.plot(factor, heights, "o", markersize=3.5, **style)
        if self.kinetics is not None:
            axes.plot(self.kinetics.reindex(names) / nominal, rows, "x", color="black", label="truth")
        axes.set(xscale="log", ylim=(len(names) - 0.5, -0.5), xlabel="factor on the plant file's value")
        labels = [name if get_plain_name(name) == name else f"{get_plain_name(name)}, {name}" for name in names]
        axes.set_yticks(rows, labels, parse_math=False)
        low, high = axes.get_xlim()
        ticks = [t for t in (_TICKS_NEAR_ONE if high < 12 * low else 2.0 ** np.arange(-8, 9)) if low <= t <= high]
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        return add_legend(figure)

    def _get_style(self, method: str) -> dict[str, Any]:
        """Return a method's colour and label. Matplotlib would hide a label that begins with an underscore."""
        colours = dict(zip(self.methods, cycle(_METHOD_COLOURS))) | {self.label: BLUE}
        return {"color": colours[method], "label": f" {method[:30]}" if method.startswith("_") else method[:30]}

    def _draw_quantity(self, axes: Axes, name: str) -> None:
        for method, tables in self.methods.items():
            if method != self.label and name in tables.table:
                axes.plot(tables.table[name], linewidth=0.8, **self._get_style(method))
        limit = self.limit if name in self.ratios else None
        label = self._get_style(self.label)["label"]
        draw_band(
            axes,
            self.main[name],
            self.main.get(f"{name}_std"),
            get_local_name(name) not in (*STRONG_IONS, "store_temperature_c"),
            limit,
            label,
        )
        if name in self.truth:
            draw_truth(axes, self.truth[name])
        self._draw_marks(axes)

    def _draw_marks(self, axes: Axes) -> None:
        for time in self.marks:
            axes.axvline(time, color=_RED, linestyle=":", linewidth=1.2, label="a finding begins")


def make_panels(count: int, columns: int, height: float, left: float = 0.65) -> tuple[Figure, list[Axes]]:
    """Make a figure with panels in rows of `height` inches, below room for a legend.

    The margins are fixed, since fitting them would double the time.
    """
    rows = math.ceil(count / columns)
    total = rows * height + 0.55
    figure = Figure(figsize=(_WIDTH, total))
    margins = {"left": left / _WIDTH, "right": 0.985, "top": 1 - 0.8 / total, "bottom": 0.45 / total}
    grid = figure.add_gridspec(rows, columns, wspace=0.09 * columns, hspace=0.75 / (height - 0.75), **margins)
    panels = [figure.add_subplot(grid[i]) for i in range(count)]
    for axes in panels:
        axes.tick_params(labelsize=9 if columns == 1 else 8)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    return figure, panels


def add_legend(figure: Figure) -> Figure:
    """Give a figure one legend for all its panels, and return it."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(entries.values(), entries, loc="upper center", ncols=7, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
