"""The HTML page of a study."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from pydantic_core import to_json

from adm1opt.adm1da.species import REPORTED
from adm1opt.dae.names import qualify
from adm1opt.plots import BLUE, GREY
from adm1opt.reports.figures import EstimateFigures, MethodTables, add_legend, make_panels
from adm1opt.reports.pages import render

_MAX_ROWS = 60  # Only so many of the best settings and candidates are plotted.


def render_page(result: Any) -> str:
    """Return the page of a `StudyResult`."""
    figures = None
    if example := next(result.examples(), None):
        setup = next(point.setup for point in result.design.points if point.label == example.setting)
        tables = example.tables
        methods = {example.candidate: MethodTables(tables["table"], tables["readings"], tables["parameters"])}
        truth = tables["truth"], tables["parameters"]["truth"].astype(float)
        ratios = [qualify(tank, "FOS_TAC") for tank in setup.assumed.alarms]
        figures = EstimateFigures(
            example.candidate, tables["table"], methods, setup.assumed.sensors, setup.limit, (), *truth, ratios
        )
    return render(
        "studies/page.html",
        result=result,
        errors=_plot_errors(result),
        wins=result.wins.reset_index(),
        worlds_differ=(result.runs["world"].groupby("seed").nunique() > 1).any(),
        quantities=REPORTED,
        failures=result.runs["error"].dropna(),
        example=example,
        figures=figures,
        settings=to_json(result.design.data, indent=2, fallback=str).decode(),
    )


def _plot_errors(result: Any) -> Figure | None:
    """Plot each run's error, and their mean. A sweep's baselines are shown only at its first setting."""
    points = result.design.points
    summary = result.summary.dropna(subset="overall")
    is_shown = (summary.index.get_level_values("setting") == points[0].label) | (summary["kind"] != "baseline")
    if (summary := summary[is_shown].sort_values("overall").head(_MAX_ROWS)).empty:
        return None
    labels = [f"{name[:40]}\n{setting[:60]}" if len(points) > 1 else name[:40] for setting, name in summary.index]
    longest = max(map(len, "\n".join(labels).splitlines()))
    figure, (axes,) = make_panels(1, 1, 0.7 + 0.4 * len(summary), left=0.4 + 0.07 * longest)
    runs = result.runs["overall"].groupby(["setting", "candidate"])
    for row, (place, kind) in enumerate(summary["kind"].items()):
        errors = runs.get_group(place)
        colour, label = (GREY, "a baseline in one world") if kind == "baseline" else (BLUE, "an estimator in one world")
        heights = row + np.linspace(-0.15, 0.15, len(errors))
        axes.plot(errors, heights, "o", color=colour, alpha=0.5, markersize=4, label=label)
    axes.plot(summary["overall"], range(len(summary)), "|", color="black", markersize=16, mew=2, label="mean")
    axes.set(xscale="log", ylim=(len(summary) - 0.5, -0.5), xlabel="error of the median state, %")
    axes.set_yticks(range(len(summary)), labels, parse_math=False)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), major_formatter=StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    return add_legend(figure)
