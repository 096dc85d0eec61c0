"""The pictures of an estimate that every page shows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adm1opt.adm1da.species import STATES_BY_BLOCK, STRONG_IONS, get_plain_name, get_unit
from adm1opt.digester.system import make_title
from adm1opt.plant.plant import Plant
from adm1opt.plots import BLUE, GREY, draw_band, draw_readings, draw_truth, label_axes

RED = "#b3261e"
WIDTH = 10.0  # inches
_NEAR_ONE = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)
_COLOURS = ("#d97706", "#15803d", "#8b3fb8", "#0e7490", "#7c4a21", "#c2417f")


class Shown(NamedTuple):
    """One method's result.

    Attributes:
        readings: `sensor`, `value` and `fitted`, by time.
        parameters: `value`, `std`, `prior` and `prior_std`, by name.
    """

    table: pd.DataFrame
    readings: pd.DataFrame
    parameters: pd.DataFrame | None


@dataclass(frozen=True, eq=False)
class View:
    """What a page draws: the `main` result table with its band, under its `label`, and each method beside it.

    Attributes:
        units: of the sensors.
        marks: the times from which something disagrees.
        truth, kinetics: of a twin.
        ratio: the column that `limit` is about.
    """

    label: str
    main: pd.DataFrame
    methods: Mapping[str, Shown]
    units: Mapping[str, str]
    limit: float
    marks: Sequence[pd.Timestamp] = ()
    truth: pd.DataFrame = field(default_factory=pd.DataFrame)
    kinetics: pd.Series | None = None
    ratio: str = "FOS_TAC"

    def alarm(self) -> Figure:
        figure, (axes,) = grid(1, 1, 3.0)
        self._course(axes, self.ratio)
        if self.ratio != "FOS_TAC":
            axes.plot(self.main["FOS_TAC"], "-.", color=GREY, linewidth=1, label="of the true acids")
        axes.axhline(self.limit, color=RED, linewidth=1.2, label=f"alarm limit, {self.limit:g}")
        if axes.get_yscale() == "linear":
            axes.set_ylim(0, max(axes.get_ylim()[1], 1.1 * self.limit))
        label_axes(axes, make_title(self.ratio), self.main.index)
        return with_legend(figure)

    def sensors(self) -> Figure | None:
        names = [
            name for name in self.units if any(name in set(one.readings["sensor"]) for one in self.methods.values())
        ]
        if not names:
            return None
        figure, panels = grid(len(names), 2, 2.1)
        for name, axes in zip(names, panels, strict=True):
            own = {method: one.readings[one.readings["sensor"] == name] for method, one in self.methods.items()}
            draw_readings(axes, max(own.values(), key=len)["value"])
            for method, readings in own.items():
                style = "-" if len(readings) > 1 else "x"
                axes.plot(readings["fitted"], style, color=self._colours[method], linewidth=1, label=_label(method))
            self._mark(axes)
            axes.set_xlim(panels[0].get_xlim() if axes is not panels[0] else self._span)
            label_axes(axes, name + (f" ({self.units[name]})" if self.units[name] else ""), self.main.index, 10, 7)
        return with_legend(figure)

    def blocks(self) -> dict[str, Figure]:
        figures = {}
        for block, names in STATES_BY_BLOCK.items():
            figure, panels = grid(len(names), 3, 1.75)
            for name, axes in zip(names, panels, strict=True):
                self._course(axes, name)
                label_axes(axes, f"{name}: {get_plain_name(name)}\n{get_unit(name)}", self.main.index, 8.5, 6)
            figures[block.replace("_", " ").capitalize()] = with_legend(figure)
        return figures

    def parameters(self) -> Figure | None:
        """Each as a factor on its prior. Offsets and the buffer have none."""
        tables = {name: one.parameters for name, one in self.methods.items() if one.parameters is not None}
        prior = next(iter(tables.values()), pd.DataFrame())
        if not (names := [name for name in prior.index if not name.endswith(".offset") and name != "buffer"]):
            return None
        prior, rows = prior.loc[names], np.arange(len(names))
        figure, (axes,) = grid(1, 1, 0.6 + 0.26 * len(names), left=3.9)
        reach = np.exp(2 * np.arcsinh(prior["prior_std"] / prior["prior"]))
        axes.barh(rows, reach - 1 / reach, 0.8, 1 / reach, color=GREY, alpha=0.25, label="prior, ±2σ")
        for i, (method, table) in enumerate(tables.items()):
            own, shift = table.reindex(names), 0.6 * ((i + 0.5) / len(tables) - 0.5)
            factor, reach = own["value"] / prior["prior"], np.exp(2 * np.arcsinh(own["std"] / own["value"]))
            axes.hlines(rows + shift, factor / reach, factor * reach, self._colours[method], linewidth=1)
            axes.plot(factor, rows + shift, "o", color=self._colours[method], markersize=3.5, label=_label(method))
        if self.kinetics is not None:
            axes.plot(self.kinetics.reindex(names) / prior["prior"], rows, "x", color="black", label="truth")
        axes.set(xscale="log", ylim=(len(names) - 0.5, -0.5), xlabel="factor on the plant file's value")
        axes.set_yticks(
            rows,
            [name if get_plain_name(name) == name else f"{get_plain_name(name)}, {name}" for name in names],
            parse_math=False,
        )
        low, high = axes.get_xlim()
        ticks = [tick for tick in (_NEAR_ONE if high < 12 * low else 2.0 ** np.arange(-8, 9)) if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        return with_legend(figure)

    @property
    def _colours(self) -> dict[str, str]:
        return dict(zip(self.methods, cycle(_COLOURS), strict=False)) | {self.label: BLUE}

    @property
    def _span(self) -> Any:
        first, last = self.main.index[[0, -1]]
        margin = max((last - first) / 50, pd.Timedelta(minutes=1))
        return first - margin, last + margin

    def _course(self, axes: Axes, name: str) -> None:
        for method, one in self.methods.items():
            if method != self.label and name in one.table:
                axes.plot(one.table[name], color=self._colours[method], linewidth=0.8, label=_label(method))
        draw_band(
            axes,
            self.main[name],
            self.main.get(f"{name}_std"),
            name not in STRONG_IONS,
            self.limit if name == self.ratio else None,
            _label(self.label),
        )
        if name in self.truth:
            draw_truth(axes, self.truth[name])
        self._mark(axes)

    def _mark(self, axes: Axes) -> None:
        for time in self.marks:
            axes.axvline(time, color=RED, linestyle=":", linewidth=1.2, label="a finding begins")  # type: ignore[arg-type]


def sensor_units(plant: Plant) -> dict[str, str]:
    return {name: sensor.unit.replace("m3", "m³") + "/d" * sensor.is_amount for name, sensor in plant.sensors.items()}


def grid(count: int, abreast: int, height: float, left: float = 0.65) -> tuple[Figure, list[Axes]]:
    """Panels in rows of `height` inches, below room for a legend. Margins are fixed: fitting them doubles the time."""
    rows = math.ceil(count / abreast)
    whole = rows * height + 0.55
    figure = Figure(figsize=(WIDTH, whole))
    margins = {"left": left / WIDTH, "right": 0.985, "top": 1 - 0.8 / whole, "bottom": 0.45 / whole}
    layout = figure.add_gridspec(rows, abreast, wspace=0.09 * abreast, hspace=0.75 / (height - 0.75), **margins)
    panels = [figure.add_subplot(layout[i]) for i in range(count)]
    for axes in panels:
        axes.tick_params(labelsize=9 if abreast == 1 else 8)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    return figure, panels


def with_legend(figure: Figure) -> Figure:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(entries.values(), entries, loc="upper center", ncols=7, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _label(name: str) -> str:
    """Matplotlib hides a label that begins with an underscore."""
    return f" {name[:30]}" if name.startswith("_") else name[:30]
