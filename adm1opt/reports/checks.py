"""The page of a reconciliation, or of one estimate's check."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adm1opt.adm1da.species import STATES_BY_BLOCK
from adm1opt.digester.system import get_plant
from adm1opt.inference.estimate import INFORMED
from adm1opt.plant.screening import group_episodes
from adm1opt.plots import label_axes
from adm1opt.provenance import read_provenance
from adm1opt.reports.figures import Shown, View, grid, sensor_units
from adm1opt.reports.pages import render

if TYPE_CHECKING:
    from adm1opt.reconciliation.result import Reconciliation

_MOST_SIGMAS = 6.0


def check_page(check: "Reconciliation") -> str:
    view = _view(check)
    return render(
        "check.html",
        check=check,
        problem=check.reference.problem,
        times=check.reference.times,
        view=view,
        differences=_differences(check),
        set_aside=group_episodes(check.audit.set_aside),
        blocks=STATES_BY_BLOCK,
        informed=INFORMED,
        provenance=read_provenance(),
    )


def _view(check: "Reconciliation") -> View | None:
    if not check.examined:
        return None
    plant = get_plant(check.reference.problem)
    assert plant
    methods = {
        name: Shown(one.witness.table, one.left, check.estimates[name].parameters if name in check.estimates else None)
        for name, one in check.examined.items()
    }
    label = next(iter(check.weights.columns), next(iter(methods)))
    # A method's own alarm probability may be about another limit.
    main = (
        methods[label].table.drop(columns="alarm_probability", errors="ignore") if check.fused is None else check.fused
    )
    label = "fused" if check.weights.shape[1] > 1 else label
    ratio = plant.alarm_quantity if plant.alarm_quantity in main else "FOS_TAC"  # a given table may lack it
    marks = [finding.since for finding in check.findings if finding.since is not None]
    return View(label, main, methods, sensor_units(plant), check.limit, marks, ratio=ratio)


def _differences(check: "Reconciliation") -> Figure | None:
    """The greatest distance between any two methods, by quantity and time."""
    if not check.distances:
        return None
    sigmas = pd.concat([one.sigmas.abs() for one in check.distances.values()]).groupby(level=0).max()
    if len(sigmas) < 2:
        return None
    figure, (axes,) = grid(1, 1, 7.0, left=1.0)
    rows = np.arange(sigmas.shape[1])
    mesh = axes.pcolormesh(sigmas.index, rows, sigmas.T, cmap="OrRd", vmin=0, vmax=_MOST_SIGMAS, shading="nearest")
    axes.set_yticks(rows, sigmas.columns, fontsize=7)
    axes.invert_yaxis()
    figure.subplots_adjust(top=0.96, right=0.94)
    label_axes(axes, "Greatest distance between two methods", sigmas.index)
    figure.colorbar(mesh, ax=axes, label="standard deviations", fraction=0.03, extend="max")
    return figure
