"""A snapshot's equations as a Pyomo block whose feeds are the user's variables."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyomo.environ as pyo

from adm1opt.arrays import Array
from adm1opt.dae.equations import Scalar, Values
from adm1opt.embedding.inputs import Range, add_inputs, is_series
from adm1opt.embedding.resimulation import Origin, rates_of
from adm1opt.embedding.snapshot import MEAN, Snapshot, checked_days
from adm1opt.embedding.tank import add_tank, load_tank, tank_model
from adm1opt.errors import InputError, check_names
from adm1opt.nlp.components import add_elements, find_element
from adm1opt.nlp.program import mark_shared_terms
from adm1opt.runtime import single_threaded
from adm1opt.schema.units import parse_days

_RADAU_WEIGHTS = ((16 - 6**0.5) / 36, (16 + 6**0.5) / 36, 1 / 9)
_POINTS = len(_RADAU_WEIGHTS)
_FIRST = 0.25  # days that an element lasts after the feed may have changed. Later ones double
_MOST_ELEMENTS = 2000


def equations_block(now: Snapshot, given: Mapping[str, Any], t: Any, element: str) -> Any:
    """The work behind `Snapshot.block`."""
    check_names(given, now.feed, "feed")
    times = [] if t is None else list(t) if is_series(t) else [t]
    days = np.array([checked_days(time, "t") for time in times])
    if t is not None and not (len(days) and days[-1] > 0 and (np.diff(days) > 0).all()):
        raise InputError("t should be days that increase, and end after 0")
    b, sources, ranges = pyo.Block(concrete=True), dict[Any, Any](), dict[Any, Range]()
    for name, usual in now.feed.items():
        own = _by_time(name, given[name], times) if is_series(given.get(name)) else {name: given.get(name, usual)}
        sources |= own
        ranges |= dict.fromkeys(own, Range(0.0, math.inf, usual))
    with single_threaded():
        add_inputs(b, sources, ranges)
        b.origin, b.dae = Origin(now, times, is_series(t)), pyo.Block()
        if t is None:
            _add_steady(b, now)
        else:
            _add_dynamic(b, now, days, _edges(days, parse_days(element, "element"), len(sources) > len(now.feed)))
    return b


def _by_time(name: str, series: Any, times: Sequence[float]) -> dict[Any, Any]:
    if hasattr(series, "keys"):
        if not times or (missing := [time for time in times if time and time not in series]):
            raise InputError(f"{name} has no value for t = {missing[0]}" if times else f"a steady {name} has one value")
        for time in (time for time in series.keys() if time and time not in times):  # noqa: SIM118
            raise InputError(f"{name} has a value for day {time}, which is not among t")
        return {(name, time): series[time] for time in times if time}
    if len(series := list(series)) != len(times):
        raise InputError(f"{name} has {len(series)} values, and t has {len(times)}")
    return {(name, time): value for time, value in zip(times, series, strict=True) if time}


def _edges(days: Array, longest: float, changing: bool) -> Array:
    edges = [0.0]
    for start, end in pairwise(np.union1d(0.0, days)):
        while (left := end - edges[-1]) > 0:
            width = min(longest, max(_FIRST, 2 * (edges[-1] - start * changing)))
            count = math.ceil(left / width - 1e-9)
            edges.append(end if count <= 1 else edges[-1] + left / count)
            if len(edges) > _MOST_ELEMENTS:
                raise InputError(f"a block has at most {_MOST_ELEMENTS:,} elements; choose fewer days, or longer ones")
    return np.array(edges)


def _flows(b: Any, now: Snapshot, time: float | None) -> Values:
    keys = (name if name in b.input else (name, time) for name in now.feed)
    return {name: b.input[key] * size for name, key, size in zip(now.feed, keys, now.to_m3.tolist(), strict=True)}


def _add_steady(b: Any, now: Snapshot) -> None:
    model, rates = tank_model(now.plant), rates_of(b, np.zeros(1))[0]
    b.dae.t = pyo.Set(initialize=[0])
    add_tank(b.dae, model, b.dae.t, lambda _: model.bind(_flows(b, now, None), {}), None)
    mark_shared_terms(b.dae)
    b.output = pyo.Expression(model.integrator.output_names, rule=lambda b, name: b.dae.output[name, 0])
    outputs = {name: np.array([value]) for name, value in now.settled(rates).items()}
    load_tank(b.dae, model, b.dae.t, outputs, model.inputs(rates * now.to_m3, model.nominal))


def _add_dynamic(b: Any, now: Snapshot, days: Array, edges: Array) -> None:
    model, dae, times, widths = tank_model(now.plant), b.dae, b.origin.times, np.diff(edges).tolist()
    inputs = [model.bind(_flows(b, now, times[k]), {}) for k in np.searchsorted(days, edges[1:])]
    add_elements(dae, model.dae, len(widths), _POINTS)
    add_tank(dae, model, dae.t, lambda s: inputs[find_element(s)], lambda s: widths[find_element(s)])
    nodes = np.interp(list(dae.t), np.arange(len(edges)), edges)
    dae.day = pyo.Param(dae.t, initialize=dict(zip(dae.t, nodes.tolist(), strict=True)))
    rates = rates_of(b, nodes[1:])
    outputs = {name: own[0] for name, own in now.run(rates[None], nodes).items()}
    load_tank(dae, model, dae.t, outputs, model.inputs(rates[-1] * now.to_m3, model.nominal))
    dae.v[:, 0].fix()
    for start in (dae.balance, dae.algebraic):
        start[:, 0].deactivate()

    # A variable for each point keeps a long objective sparse.
    usual, points = max(outputs[MEAN][-1], 1e-12), list(dae.t)[1:]
    dae.methane = pyo.Var(dae.t, initialize=dict(zip(points, outputs["Q_ch4"][1:] / usual, strict=True)), dense=False)
    dae.metered = pyo.Constraint(dae.t)
    for s in points:
        dae.metered[s] = dae.methane[s] == dae.output["Q_ch4", s] / usual
    parts = [usual * widths[i // _POINTS] * _RADAU_WEIGHTS[i % _POINTS] * dae.methane[s] for i, s in enumerate(points)]
    made, ends = [0.0, *accumulate(parts)], dict(zip(times, np.searchsorted(edges, days).tolist(), strict=True))

    def output(b: Any, name: str, time: float = times[0]) -> Scalar:
        if name == MEAN and time:
            return made[_POINTS * ends[time]] / float(time)
        return dae.output["Q_ch4" if name == MEAN else name, ends[time]]

    b.output = pyo.Expression([*model.integrator.output_names, MEAN], *[times] * b.origin.indexed, rule=output)
