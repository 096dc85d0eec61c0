"""A digester at one moment: where blocks and surrogates start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.integrate import cumulative_trapezoid

from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.arrays import Array
from adm1opt.digester.model import build_model, variables_at
from adm1opt.digester.plans import recent_feed
from adm1opt.digester.simulate import check_state, steady_state
from adm1opt.digester.steady_state import find_steady_state
from adm1opt.embedding.inputs import ROUNDING
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.model import Model
from adm1opt.inference.system import MAX_FORECAST_DAYS
from adm1opt.integrate.integrator import get_rtol
from adm1opt.online.now import Now
from adm1opt.plant.plant import Plant
from adm1opt.schema.conditions import TEMPERATURE

MEAN, PEAK = "Q_ch4_mean", "FOS_TAC_max"  # of those outputs since the start


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A plant with its kinetics, its 41 states, and its present `feed`.

    Rates are in each feed's own unit, per day for an amount. A feed that is not named is zero.
    """

    plant: Plant = field(repr=False)
    state: Mapping[str, float] = field(repr=False)
    feed: Mapping[str, float]
    time: pd.Timestamp | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant):
            raise InputError("a snapshot takes a plant, a state and a feed; from an estimate, use Snapshot.of(fit)")
        plant = self.plant.without_conditions() if self.plant.conditions else self.plant
        given = _cleaned(plant, self.feed)
        feed = {name: float(given.get(name, 0.0)) for name in plant.feeds}
        vars(self).update(plant=plant, state=check_state(self.state), feed=feed)

    @classmethod
    def of(cls, source: "Estimate | Now | Snapshot") -> "Snapshot":
        """At an estimate's last time, with its fitted parameters, and its feeds and conditions of late."""
        if isinstance(source, Snapshot):
            return source
        fit = source.estimate if isinstance(source, Now) else source
        if not isinstance(fit, Estimate):
            raise InputError(f"expected an estimate or a Snapshot, not {type(source).__name__}")
        fit.check_not_lost()
        plant, problem, model = fit.fitted_plant(), fit.problem, fit.problem.model
        row = int(np.searchsorted(problem.grid, problem.times[-1]))
        controls = problem.schedule.regrid(problem.times[-1] + np.arange(2)).values
        y, parameters = model.decode(fit.trajectory.points[row : row + 1], controls)
        outputs = model.integrator.outputs(y, model.inputs(controls, parameters))[0]
        rates = recent_feed(plant, problem.schedule, problem.grid[-1]) / [entry.to_m3 for entry in plant.feeds.values()]

        logged = dict(zip(model.controls, controls[0].tolist(), strict=True))
        changes = {f"{n}.strength": f.strength * logged[f"{n}.content"] for n, f in plant.feeds.items() if f.content}
        plant = plant.with_values(changes)
        if TEMPERATURE in plant.conditions:
            plant = plant.updated(digester={"temperature_c": logged[TEMPERATURE] - ZERO_CELSIUS})
        state = dict(zip(model.integrator.output_names, outputs, strict=True))
        return cls(plant, state, dict(zip(plant.feeds, rates.tolist(), strict=True)), fit.times[-1])

    @classmethod
    def steady(cls, plant: Plant, feed: Mapping[str, float]) -> Self:
        """The living steady state under a feed."""
        return cls(plant, check_state(steady_state(plant, _cleaned(plant, feed))), feed)

    def to_dict(self) -> dict[str, Any]:
        time = self.time and self.time.isoformat()
        return {"plant": self.plant.to_dict(), "state": self.state, "feed": self.feed, "time": time}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], source: str) -> Self:
        plant = Plant.from_dict(data["plant"], source=source)
        return cls(plant, data["state"], data["feed"], data["time"] and pd.Timestamp(data["time"]))

    def block(
        self, feed: Mapping[str, Any] | None = None, /, *, t: Any = None, element: str = "2d", **more: Any
    ) -> Any:
        """The equations as a Pyomo block, from this state until the last of the days `t` or, without those, steady.

        Each feed is a number or a Pyomo expression, or one of those for each of `t`, which holds up to that day. Feeds
        that are not named stay as they are. `element` is the longest finite element.
        """
        from adm1opt.embedding.block import equations_block

        return equations_block(self, {**({} if feed is None else feed), **more}, t, element)

    @cached_property
    def model(self) -> Model:
        return build_model(self.plant, EQUILIBRIUM)

    @cached_property
    def to_m3(self) -> Array:
        return np.array([entry.to_m3 for entry in self.plant.feeds.values()])

    def run(self, rates: Array, days: Array) -> dict[str, Array]:
        """Each output, `MEAN` and `PEAK` as (plans, times), for (plans, times − 1 or 1, feeds) `rates`.

        `days` is (plans, times) or (times,), and begins with 0.
        """
        model, solver, days = self.model, self.model.integrator, np.broadcast_to(days, (len(rates), days.shape[-1]))
        inputs = model.inputs(rates * self.to_m3, model.nominal)
        inputs = np.broadcast_to(inputs, (len(days), days.shape[1] - 1, inputs.shape[2]))
        first = np.repeat(self._variables, len(rates), axis=0)
        path = solver.integrate(first, inputs, np.diff(days), get_rtol("simulation"))
        if not np.isfinite(path).all():
            raise SolverError(f"{self.plant.source}: the digester cannot be simulated under such a feed")
        later = solver.outputs(np.concatenate(path), np.concatenate(inputs)).reshape(*path.shape[:2], -1)
        outputs = np.hstack([solver.outputs(first, inputs[:, 0])[:, None], later])
        found = dict(zip(solver.output_names, np.moveaxis(outputs, 2, 0), strict=True))
        made = cumulative_trapezoid(found["Q_ch4"], days, initial=0)
        found[MEAN] = np.divide(made, days, out=found["Q_ch4"].copy(), where=days > 0)
        return found | {PEAK: np.maximum.accumulate(found["FOS_TAC"], axis=1)}

    def settled(self, rates: Array) -> dict[str, float]:
        """Each output in the living steady state under (feeds,) `rates`."""
        model, flows = self.model, rates * self.to_m3
        y = variables_at(model, check_state(find_steady_state(self.plant, flows)))
        outputs = model.integrator.outputs(y, model.inputs(flows[None], model.nominal))
        return dict(zip(model.integrator.output_names, outputs[0].tolist(), strict=True))

    @cached_property
    def _variables(self) -> Array:
        return variables_at(self.model, self.state)


def _cleaned(plant: Plant, feed: Mapping[str, float]) -> dict[str, float]:
    """A feed that an optimiser has turned off may be a hair below zero."""
    rates = {name: 0.0 if isinstance(own, Real) and -ROUNDING < own < 0 else own for name, own in dict(feed).items()}
    plant.flows(rates)
    return rates


def checked_days(days: Any, name: str) -> float:
    if not (isinstance(days, Real) and 0 <= float(days) <= MAX_FORECAST_DAYS):
        raise InputError(f"{name} should be a number of days from 0 to {MAX_FORECAST_DAYS}, not {days!r:.60}")
    return float(days)
