"""The page of a study."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from pydantic_core import to_json

from adm1opt.adm1da.species import REPORTED, STATES_BY_BLOCK
from adm1opt.plots import BLUE, GREY
from adm1opt.provenance import read_provenance
from adm1opt.reports.figures import Shown, View, grid, sensor_units, with_legend
from adm1opt.reports.pages import render

if TYPE_CHECKING:
    from adm1opt.studies.result import Example, StudyResult

_MOST_ARMS = 60  # in one picture


def study_page(result: "StudyResult") -> str:
    example, wins = next(result.examples(), None), result.wins.reset_index()
    return render(
        "study.html",
        result=result,
        errors=_errors(result),
        wins=wins,
        differ=(result.runs["world"].groupby("seed").nunique() > 1).any(),
        quantities=REPORTED,
        blocks=STATES_BY_BLOCK,
        failures=result.runs["error"].dropna(),
        example=example,
        view=example and _view(result, example),
        written=to_json(result.design.data, indent=2, fallback=str).decode(),
        provenance=read_provenance(),
    )


def _view(result: "StudyResult", example: "Example") -> View:
    setup = next(point.setup for point in result.design.points if point.label == example.setting)
    table, truth, readings, parameters = (example.tables[key] for key in ("table", "truth", "readings", "parameters"))
    shown, kinetics = {example.candidate: Shown(table, readings, parameters)}, parameters["truth"].astype(float)
    return View(example.candidate, table, shown, sensor_units(setup.told), setup.limit, (), truth, kinetics)


def _errors(result: "StudyResult") -> Figure | None:
    """Each run's error, and their mean. A sweep's baselines are shown at its first setting."""
    summary = result.summary.dropna(subset="overall")
    first = summary.index.get_level_values("setting") == result.design.points[0].label
    if (summary := summary[first | (summary["kind"] != "baseline")].sort_values("overall").head(_MOST_ARMS)).empty:
        return None
    swept = len(result.design.points) > 1
    labels = [f"{name[:40]}\n{setting[:60]}" if swept else name[:40] for setting, name in summary.index]
    figure, (axes,) = grid(
        1, 1, 0.7 + 0.4 * len(summary), left=0.4 + 0.07 * max(len(s) for t in labels for s in t.split("\n"))
    )
    runs = dict(iter(result.runs["overall"].groupby(["setting", "candidate"])))
    for row, (arm, kind) in enumerate(summary["kind"].items()):
        own, colour = runs[arm], GREY if kind == "baseline" else BLUE
        label = "a baseline in one world" if kind == "baseline" else "an estimator in one world"
        axes.plot(
            own, row + np.linspace(-0.15, 0.15, len(own)), "o", color=colour, alpha=0.5, markersize=4, label=label
        )
    axes.plot(summary["overall"], range(len(summary)), "|", color="black", markersize=16, mew=2, label="mean")
    axes.set(xscale="log", ylim=(len(summary) - 0.5, -0.5), xlabel="error of the median state, %")
    axes.set_yticks(range(len(summary)), labels, parse_math=False)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), major_formatter=StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    return with_legend(figure)
