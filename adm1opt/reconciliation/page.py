"""The HTML page of a reconciliation, or of one estimate's check."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adm1opt.digester.system import get_log, get_plant
from adm1opt.inference.estimate import INFORMED
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import group_episodes
from adm1opt.plots import label_axes
from adm1opt.reconciliation.comparison import Distances
from adm1opt.reports.figures import EstimateFigures, MethodTables, make_panels
from adm1opt.reports.pages import render

_MAX_SIGMAS = 6.0  # The end of the colour scale.


def render_page(check: Any) -> str:
    """Return the page of a `Reconciliation`."""
    problem = check.reference.problem
    plant = get_plant(problem)
    return render(
        "reconciliation/page.html",
        check=check,
        problem=problem,
        plant=plant,
        log=get_log(problem),
        figures=_make_figures(check, plant) if check.checks else None,
        distances=_plot_distances(check.distances) if check.distances else None,
        set_aside=group_episodes(check.diagnosis.set_aside),
        informed=INFORMED,
    )


def _make_figures(check: Any, plant: Plant) -> EstimateFigures:
    """Return the figures of the fused result or, if there is none, of the first method's."""
    parameters = {name: fit.parameters for name, fit in check.estimates.items()}
    methods = {
        name: MethodTables(c.result.table, c.residuals, parameters.get(name)) for name, c in check.checks.items()
    }
    label = "fused" if check.weights.shape[1] > 1 else [*check.weights, *methods][0]
    main = check.fused
    if main is None:  # A method's own alarm probability may be about another limit.
        main = methods[label].table.drop(columns="alarm_probability", errors="ignore")
    ratio = plant.alarm_quantity if plant.alarm_quantity in main else "FOS_TAC"  # A given table may lack it.
    marks = [finding.since for finding in check.findings if finding.since is not None]
    return EstimateFigures(label, main, methods, plant.sensors, check.limit, marks, ratio=ratio)


def _plot_distances(distances: Distances) -> Figure | None:
    """Plot the greatest distance between any two methods, by quantity and time."""
    sigmas = pd.concat([distance.sigmas.abs() for distance in distances.values()]).groupby(level=0).max()
    if len(sigmas) < 2:
        return None
    figure, (axes,) = make_panels(1, 1, 7.0, left=1.0)
    rows = np.arange(sigmas.shape[1])
    mesh = axes.pcolormesh(sigmas.index, rows, sigmas.T, cmap="OrRd", vmin=0, vmax=_MAX_SIGMAS, shading="nearest")
    axes.set_yticks(rows, sigmas.columns, fontsize=7)
    axes.invert_yaxis()
    figure.subplots_adjust(top=0.96, right=0.94)
    label_axes(axes, "Greatest distance between two methods", sigmas.index)
    figure.colorbar(mesh, ax=axes, label="standard deviations", fraction=0.03, extend="max")
    return figure
