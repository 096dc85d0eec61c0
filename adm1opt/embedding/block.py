"""The components of a digester's Pyomo block: its feeds, and its equations at a steady state or over time.

The dynamic equations are collocated at three Radau points in each finite element (Biegler 2010, Nonlinear Programming:
Concepts, Algorithms, and Applications to Chemical Processes).
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Scalar, Values
from adm1opt.digester.model import hold_store
from adm1opt.embedding.inputs import Range, add_inputs, is_series
from adm1opt.embedding.tank import add_tank, build_tank_model, load_tank
from adm1opt.errors import InputError, check_names
from adm1opt.nlp.components import add_elements, find_element
from adm1opt.nlp.program import mark_shared_terms
from adm1opt.plant.plant import Plant

# The names of two further outputs: the mean and the peak since the start.
MEAN = "Q_ch4_mean"
PEAK = "FOS_TAC_max"

_RADAU_WEIGHTS = ((16 - 6**0.5) / 36, (16 + 6**0.5) / 36, 1 / 9)
_POINTS = len(_RADAU_WEIGHTS)
_FIRST_WIDTH = 0.25  # The days that an element lasts where the feed may just have changed. Later ones grow.
_MAX_ELEMENTS = 2000


def add_feeds(b: Any, present: Mapping[str, float], given: Mapping[str, Any], times: Sequence[float]) -> None:
    """Add `input[name]` for each constant feed, and `input[name, day]` for each that is given as a series.

    A feed that is not `given` keeps its `present` rate.
    """
    check_names(given, present, "feed")
    sources: dict[Any, Any] = {}
    ranges: dict[Any, Range] = {}
    for name, rate in present.items():
        source = given.get(name, rate)
        entries = _index_by_day(name, source, times) if is_series(source) else {name: source}
        sources |= entries
        ranges |= dict.fromkeys(entries, Range(0.0, math.inf, rate))
    add_inputs(b, sources, ranges)


def get_rates(
    b: Any, feeds: Iterable[str], times: Sequence[Any], days: Float[Array, "days"]
) -> Float[Array, "days feeds"]:
    """Return the present values of a block's feeds just before each of some `days`. `times` are the block's own."""
    columns = []
    for name in feeds:
        if name in b.input:
            columns.append(np.full(len(days), b.input[name].value))
        else:
            ends = [time for time in times if time]
            columns.append(np.take([b.input[name, end].value for end in ends], np.searchsorted(ends, days - 1e-12)))
    return np.column_stack(columns).clip(min=0)


def add_steady_equations(b: Any, plant: Plant, find_steady_outputs: Callable[..., Mapping[str, float]]) -> None:
    """Add `dae` and `output[name]` to a block that has its feeds. They start at the outputs for the present rates."""
    model = hold_store(build_tank_model(plant))
    inputs = model.bind(_get_flows(b, plant), {})
    b.dae = pyo.Block()
    b.dae.t = pyo.Set(initialize=[0])
    add_tank(b.dae, model, b.dae.t, lambda _: inputs)
    mark_shared_terms(b.dae)
    b.output = pyo.Expression(model.output_names, rule=lambda b, name: b.dae.output[name, 0])
    outputs = find_steady_outputs(get_rates(b, plant.rates, (), np.zeros(1))[0])
    load_tank(b.dae, model, b.dae.t, {name: np.array([value]) for name, value in outputs.items()}, inputs)


def add_dynamic_equations(
    b: Any, plant: Plant, simulate: Callable[..., Any], times: Sequence[float], indexed: bool, max_width: float
) -> None:
    """Add `dae` and `output` to a block that has its feeds.

    Args:
        simulate: as `Snapshot.simulate`. It gives the first state, and the starting values at all later points.
        times: the days of the outputs.
        indexed: whether the outputs are `output[name, day]`. If not, there is one day, and they are `output[name]`.
        max_width: the longest finite element, in days.
    """
    model = build_tank_model(plant)
    days = np.array(times, float)
    edges = _place_edges(days, max_width, feeds_change=len(b.input) > len(plant.rates))
    widths = np.diff(edges).tolist()
    inputs = [model.bind(_get_flows(b, plant, times[k]), {}) for k in np.searchsorted(days, edges[1:])]
    dae = b.dae = pyo.Block()
    add_elements(dae, model.dae, len(widths), _POINTS)
    add_tank(dae, model, dae.t, lambda s: inputs[find_element(s)], lambda s: widths[find_element(s)])
    nodes = np.interp(list(dae.t), np.arange(len(edges)), edges)
    dae.day = pyo.Param(dae.t, initialize=dict(zip(dae.t, nodes.tolist(), strict=True)))

    simulated = simulate(get_rates(b, plant.rates, times, nodes[1:])[None], nodes)
    outputs = {name: plans[0] for name, plans in simulated.items()}
    load_tank(dae, model, dae.t, outputs, inputs[-1])
    dae.v[:, 0].fix()
    dae.balance[:, 0].deactivate()
    dae.algebraic[:, 0].deactivate()
    totals = _add_methane_totals(dae, widths, outputs["Q_ch4"], scale=max(outputs[MEAN][-1], 1e-12))
    edge_of = dict(zip(times, np.searchsorted(edges, days).tolist(), strict=True))

    def get_output(b: Any, name: str, day: float = times[0]) -> Scalar:
        if name == MEAN and day:
            return totals[edge_of[day]] / float(day)
        return dae.output["Q_ch4" if name == MEAN else name, edge_of[day]]

    names = [*model.output_names, MEAN]
    b.output = pyo.Expression(names, times, rule=get_output) if indexed else pyo.Expression(names, rule=get_output)


def _index_by_day(name: str, series: Any, times: Sequence[float]) -> dict[Any, Any]:
    """Return a feed's rates under the keys `(name, day)`. A rate holds up to its day, so that of day 0 is left out."""
    if not hasattr(series, "keys"):
        if len(series := list(series)) != len(times):
            raise InputError(f"{name} has {len(series)} values, and t has {len(times)}")
        series = dict(zip(times, series, strict=True))
    elif not times:
        raise InputError(f"a steady {name} has one value")
    if missing := [day for day in times if day and day not in series]:
        raise InputError(f"{name} has no value for t = {missing[0]}")
    if surplus := [day for day in series.keys() if day and day not in times]:  # noqa: SIM118  It may be a Series.
        raise InputError(f"{name} has a value for day {surplus[0]}, which is not among t")
    return {(name, day): series[day] for day in times if day}


def _place_edges(days: Float[Array, "days"], max_width: float, feeds_change: bool) -> Float[Array, "edges"]:
    """Return the edges of the finite elements, which include the `days`.

    This is a heuristic of our own: an element is up to twice as long as the time since the feed may last have changed.
    """
    edges = [0.0]
    for start, end in pairwise(np.union1d(0.0, days)):
        last_change = start if feeds_change else 0.0
        while (left := end - edges[-1]) > 0:
            width = min(max_width, max(_FIRST_WIDTH, 2 * (edges[-1] - last_change)))
            count = math.ceil(left / width - 1e-9)
            edges.append(end if count <= 1 else edges[-1] + left / count)
            if len(edges) > _MAX_ELEMENTS:
                raise InputError(f"a block has at most {_MAX_ELEMENTS:,} elements; choose fewer days, or longer ones")
    return np.array(edges)


def _get_flows(b: Any, plant: Plant, day: float | None = None) -> Values:
    """Return each of a plant's rates up to a day, as an expression in the model's unit."""
    return {
        name: b.input[name if name in b.input else (name, day)] * feed.to_model for name, feed in plant.rates.items()
    }


def _add_methane_totals(dae: Any, widths: Sequence[float], guess: Float[Array, "points"], scale: float) -> list[Scalar]:
    """Return the m³ of methane that have been made by each edge, by Radau quadrature.

    The flow at each point gets a variable, `methane`, in units of `scale`. That keeps a long objective sparse.
    """
    dae.methane = pyo.Var(dae.t, dense=False)
    dae.metered = pyo.Constraint(dae.t)
    terms = []
    for i, s in enumerate(list(dae.t)[1:]):
        dae.methane[s] = guess[i + 1] / scale
        dae.metered[s] = dae.methane[s] == dae.output["Q_ch4", s] / scale
        terms.append(scale * widths[i // _POINTS] * _RADAU_WEIGHTS[i % _POINTS] * dae.methane[s])
    return [0.0, *accumulate(terms)][::_POINTS]
