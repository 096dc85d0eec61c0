"""The HTML page of a reconciliation, or of one estimate's check."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adm1opt.adm1da.species import STATES_BY_BLOCK
from adm1opt.dae.names import qualify
from adm1opt.digester.condition import find_ratio
from adm1opt.digester.methane import tabulate_methane
from adm1opt.digester.system import get_log, get_plant
from adm1opt.inference.estimate import INFORMED
from adm1opt.plant.plant import Plant
from adm1opt.plant.screening import group_episodes
from adm1opt.plots import label_axes
from adm1opt.reconciliation.comparison import Distances
from adm1opt.reports.drawing import draw_plant
from adm1opt.reports.figures import EstimateFigures, MethodTables, make_panels
from adm1opt.reports.pages import render

_MAX_SIGMAS = 6.0  # The end of the colour scale.


def render_page(check: Any) -> str:
    """Return the page of a `Reconciliation`."""
    problem = check.reference.problem
    plant = get_plant(problem)
    balance = tabulate_methane(plant, check.best_table, check.reference) if check.tank_health else None
    return render(
        "reconciliation/page.html",
        check=check,
        balance=balance,
        sketch=None if balance is None else draw_plant(plant, check.best_table, check.tank_health, balance),
        states=[
            qualify(tank, name) for tank in plant.all_tanks for names in STATES_BY_BLOCK.values() for name in names
        ],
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
    main = check.best_table
    ratios = [find_ratio(plant, tank, main) for tank in plant.alarms]
    marks = [finding.since for finding in check.findings if finding.since is not None]
    return EstimateFigures(label, main, methods, plant.sensors, check.limit, marks, ratios=ratios)


def _plot_distances(distances: Distances) -> Figure | None:
    """Plot the greatest distance between any two methods, by quantity and time."""
    sigmas = pd.concat([distance.sigmas.abs() for distance in distances.values()]).groupby(level=0).max()
    if len(sigmas) < 2:
        return None
    figure, (axes,) = make_panels(1, 1, sigmas.shape[1] / 7, left=1.4)
    rows = np.arange(sigmas.shape[1])
    mesh = axes.pcolormesh(sigmas.index, rows, sigmas.T, cmap="OrRd", vmin=0, vmax=_MAX_SIGMAS, shading="nearest")
    axes.set_yticks(rows, sigmas.columns, fontsize=7)
    axes.invert_yaxis()
    figure.subplots_adjust(top=1 - 0.3 / figure.get_figheight(), right=0.94)
    label_axes(axes, "Greatest distance between two methods", sigmas.index)
    figure.colorbar(mesh, ax=axes, label="standard deviations", fraction=0.03, extend="max")
    return figure
