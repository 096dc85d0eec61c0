"""A plant at one moment, from which blocks and surrogates start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from scipy.integrate import cumulative_trapezoid

from adm1opt.adm1da.feedstock import Concentrations
from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.species import TOTALS
from adm1opt.arguments import check_number
from adm1opt.arrays import Array, Float
from adm1opt.dae.names import qualify
from adm1opt.digester.feeds import find_logged_inlet
from adm1opt.digester.model import build_model, find_highest_fos_tac, variables_at
from adm1opt.digester.plans import recent_feed
from adm1opt.digester.simulate import check_state, steady_state
from adm1opt.digester.steady_state import find_steady_state
from adm1opt.digester.upsets import absorb_loads, absorb_upsets
from adm1opt.embedding.block import MEAN, PEAK, add_dynamic_equations, add_feeds, add_steady_equations
from adm1opt.embedding.inputs import BOUND_TOLERANCE, is_series
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.model import Controls, Model, Parameters
from adm1opt.inference.system import MAX_FORECAST_DAYS
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.online.now import Now
from adm1opt.plant.plant import Plant
from adm1opt.runtime import single_threaded
from adm1opt.schema.conditions import FILL, TEMPERATURE
from adm1opt.schema.units import parse_days


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One plant at one moment, without uncertainty. `of` takes it from an estimate, and `steady` from a feed.

    Attributes:
        plant: the plant with its kinetics. It has no logged conditions: its stated values hold instead.
        state: the 41 states by name, in the units of `docs/model.md`. Those of several tanks are `TANK.NAME`.
        feed: each feed's present rate in its own unit, per day for an amount. A feed that is not named is zero.
            Streams, engines and flares count as feeds here, but are at their `usual` rate unless they are named.
        time: the moment, if it is known.

    Raises:
        InputError: if the state is incomplete or impossible, or a feed is unknown or negative.

    Example:
        >>> import pyomo.environ as pyo
        >>> now = ao.Snapshot.steady(plant, {"maize": 14, "slurry": 40})
        >>> m = pyo.ConcreteModel()
        >>> m.maize = pyo.Var(bounds=(0, 15))
        >>> m.digester = now.block(maize=m.maize, t=2)
        >>> m.gas = pyo.Objective(expr=m.digester.output["Q_ch4_mean"], sense=pyo.maximize)
        >>> pyo.assert_optimal_termination(ao.Ipopt().solve(m))
        >>> round(m.maize.value)
        15
    """

    plant: Plant = field(repr=False)
    state: Mapping[str, float] = field(repr=False)
    feed: Mapping[str, float]
    time: pd.Timestamp | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.plant, Plant):
            raise InputError("a snapshot takes a plant, a state and a feed; from an estimate, use Snapshot.of(fit)")
        plant = self.plant.without_conditions() if self.plant.conditions else self.plant
        vars(self).update(plant=plant, feed=_check_feed(plant, self.feed), state=check_state(plant, self.state))

    @classmethod
    def of(cls, source: "Estimate | Now | Snapshot") -> "Snapshot":
        """Take the digester at an estimate's last time.

        Args:
            source: a plant's estimate, or a run's `now`. A snapshot is returned as it is.

        Returns:
            The snapshot, with the fitted parameters and any inhibition or cooling, the recent feed and the last logged
            conditions. What is still to come of an unlogged load is among its solids.

        Raises:
            InputError: if the source is no estimate of a plant.
            SolverError: if the estimate has lost track of the readings.
        """
        if isinstance(source, Snapshot):
            return source
        fit = source.estimate if isinstance(source, Now) else source
        if not isinstance(fit, Estimate):
            raise InputError(f"expected an estimate or a Snapshot, not {type(source).__name__}")
        fit.check_not_lost()
        disturbances = dict(fit.parameter_paths.iloc[-1])
        plant = absorb_upsets(fit.fitted_plant(), disturbances)
        problem = fit.problem
        model = problem.model
        controls = problem.schedule.regrid(problem.times[-1] + np.arange(2)).values
        y, parameters = model.decode(fit.trajectory.points[np.searchsorted(problem.grid, problem.times[-1:])], controls)
        state = absorb_loads(_name_outputs(model, y, controls, parameters), disturbances)
        flows = recent_feed(plant, problem.schedule, problem.grid[-1])
        rates = {name: flow / feed.to_model for (name, feed), flow in zip(plant.rates.items(), flows, strict=True)}

        # The last logged conditions become the plant's stated values.
        last = dict(zip(model.controls, controls[0].tolist(), strict=True))
        strengths = {f"{n}.strength": f.strength * last[f"{n}.content"] for n, f in plant.feeds.items() if f.content}
        composed = {n: find_logged_inlet(plant, n, last)[0] for n, f in plant.feeds.items() if f.composition}
        plant = plant.with_values(strengths)
        for name, inlet in composed.items():
            totals = tuple((state, float(inlet[state])) for state in TOTALS)
            substrate = Concentrations(totals, None, plant.feeds[name].density, inlet["ash"])
            plant = plant.updated(feeds={name: {"substrate": substrate, "composition": None}})
        for name in plant.all_tanks:
            if (key := qualify(name, TEMPERATURE)) in last:
                plant = plant.with_tanks({name: {"temperature_c": last[key] - ZERO_CELSIUS}})
            if qualify(name, FILL) in last:  # Without its logged level, the tank fills up by its flows.
                plant = plant.with_tanks({name: {"initial_fill": min(last[qualify(name, FILL)], 1.0)}})
        return cls(plant, state, rates, fit.times[-1])

    @classmethod
    def steady(cls, plant: Plant, feed: Mapping[str, float]) -> Self:
        """Find the living steady state under a constant feed.

        Args:
            plant: the plant.
            feed: each feed's rate in its own unit, per day for an amount. A feed that is not named is zero.

        Returns:
            The snapshot at that state.

        Raises:
            InputError: if a feed is unknown or negative.
            SolverError: if this feed leaves only washout.
        """
        return cls(plant, check_state(plant, steady_state(plant, _check_feed(plant, feed))), feed)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], source: str) -> Self:
        """Rebuild a snapshot from plain data.

        Args:
            data: the result of `to_dict`.
            source: what messages about its plant call the data.

        Returns:
            The snapshot.
        """
        plant = Plant.from_dict(data["plant"], source=source)
        return cls(plant, data["state"], data["feed"], data["time"] and pd.Timestamp(data["time"]))

    def to_dict(self) -> dict[str, Any]:
        """Return the snapshot as data that JSON can hold."""
        time = self.time and self.time.isoformat()
        return {"plant": self.plant.to_dict(), "state": self.state, "feed": self.feed, "time": time}

    def block(
        self, feed: Mapping[str, Any] | None = None, /, *, t: Any = None, element: str = "2d", **more: Any
    ) -> Any:
        """Build the digester's equations as a Pyomo block, scaled and initialised by a simulation.

        Args:
            feed, more: rates by feed, each in its own unit, per day for an amount. A rate is a number or a Pyomo
                expression. A list of those, or a variable indexed by `t`, gives the rate up to each day of `t`. A feed
                that is not named stays as it is.
            t: the day of the outputs, counted from this snapshot, or a list of days. Without it the block is steady.
            element: the longest finite element.

        Returns:
            A block with the expressions `output[name]` or, for a list of days, `output[name, day]`. They are every
            state and output, and "Q_ch4_mean" unless the block is steady. Over time, `dae.output[name, s]` is given at
            each collocation point `s` of `dae.t`, which lies on the day `dae.day[s]`.

        Raises:
            InputError: if a feed is unknown, negative or does not match `t`, or the days do not increase.
            SolverError: if the feeds' present values cannot be simulated, or have no living steady state.
        """
        indexed = is_series(t)
        times = [] if t is None else list(t) if indexed else [t]
        days = [check_days(time, "t, in days,") for time in times]
        if t is not None and not (days and days[-1] > 0 and (np.diff(days) > 0).all()):
            raise InputError("t should be days that increase, and end after 0")
        b = pyo.Block(concrete=True)
        b.origin = Origin(self, times, indexed)
        with single_threaded():
            add_feeds(b, self.feed, {**({} if feed is None else feed), **more}, times)
            if times:
                add_dynamic_equations(b, self.plant, self.simulate, times, indexed, parse_days(element, "element"))
            else:
                add_steady_equations(b, self.plant, self.find_steady_outputs)
        return b

    @cached_property
    def model(self) -> Model:
        """The model that the snapshot is simulated with."""
        return build_model(self.plant, EQUILIBRIUM)

    @cached_property
    def to_model(self) -> Float[Array, "feeds"]:
        """The factors that turn the rates into m³/d or, for an engine, into kW."""
        return np.array([feed.to_model for feed in self.plant.rates.values()])

    def simulate(
        self, rates: Float[Array, "plans #intervals feeds"], days: Float[Array, "*plans times"]
    ) -> dict[str, Float[Array, "plans times"]]:
        """Simulate several feed plans from this state.

        Args:
            rates: in each feed's own unit, for each interval between the days, or one for all intervals.
            days: the times of the results, beginning with 0, for each plan or for all.

        Returns:
            Every state and output by name, and "Q_ch4_mean" and "FOS_TAC_max" since the start.

        Raises:
            SolverError: if a plan cannot be integrated.
        """
        integrator = self.model.integrator
        inputs = self.model.inputs(rates * self.to_model, self.model.nominal)
        inputs = np.broadcast_to(inputs, (len(rates), days.shape[-1] - 1, inputs.shape[2]))
        first = np.repeat(self._variables, len(rates), axis=0)
        path = integrator.integrate(first, inputs, np.diff(days), get_rtol("simulation"))
        if not np.isfinite(path).all():
            raise SolverError(f"{self.plant.source}: the digester cannot be simulated under such a feed")
        later = integrator.outputs(np.concatenate(path), np.concatenate(inputs)).reshape(*path.shape[:2], -1)
        table = np.hstack([integrator.outputs(first, inputs[:, 0])[:, None], later])
        outputs = dict(zip(integrator.output_names, np.moveaxis(table, 2, 0), strict=True))
        methane = cumulative_trapezoid(outputs["Q_ch4"], days, initial=0)
        outputs[MEAN] = np.divide(methane, days, out=outputs["Q_ch4"].copy(), where=days > 0)
        highest = find_highest_fos_tac(self.model, np.concatenate(table)).reshape(table.shape[:2])
        outputs[PEAK] = np.maximum.accumulate(highest, axis=1)
        return outputs

    def find_steady_outputs(self, rates: Float[Array, "feeds"]) -> dict[str, float]:
        """Find the living steady state under constant rates.

        Args:
            rates: in each feed's own unit.

        Returns:
            Every state and output by name.

        Raises:
            SolverError: if these rates leave only washout.
        """
        flows = rates * self.to_model
        y = variables_at(self.model, check_state(self.plant, find_steady_state(self.plant, flows)))
        return _name_outputs(self.model, y, flows[None], self.model.nominal)

    @cached_property
    def _variables(self) -> Variables:
        return variables_at(self.model, self.state)


class Origin(NamedTuple):
    """What a block stands for. It keeps this as its `origin`, so that it can be simulated again.

    Attributes:
        snapshot: the digester at day 0.
        times: the days of its outputs, which may be Pyomo variables. A steady block has none.
        indexed: whether its outputs are indexed by those days.
    """

    snapshot: Snapshot
    times: Sequence[Any]
    indexed: bool


def check_days(days: Any, name: str) -> float:
    """Return a number of days from a snapshot as a float, or raise `InputError` if it is negative or too far ahead."""
    return check_number(days, name, least=0, most=MAX_FORECAST_DAYS)


def _check_feed(plant: Plant, feed: Mapping[str, float]) -> dict[str, float]:
    """Return a rate for each of a plant's `rates`. One that an optimiser has turned off may be just below zero."""
    rates = {name: 0.0 if name in plant.feeds else rate.usual or 0.0 for name, rate in plant.rates.items()}
    for name, rate in dict(feed).items():
        rates[name] = 0.0 if isinstance(rate, Real) and -BOUND_TOLERANCE < rate < 0 else rate
    plant.flows(rates)  # This refuses wrong names and rates.
    return {name: float(rate) for name, rate in rates.items()}


def _name_outputs(model: Model, y: Variables, controls: Controls, parameters: Parameters) -> dict[str, float]:
    """Return the outputs of one row of variables by name."""
    outputs = model.integrator.outputs(y, model.inputs(controls, parameters))
    return dict(zip(model.output_names, outputs[0].tolist(), strict=True))
