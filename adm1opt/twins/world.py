"""The true run behind a twin, called its world, and the noisy log that a plant's sensors make of it."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import titrate
from adm1opt.adm1da.forms import KINETIC
from adm1opt.adm1da.parameters import KINETICS, KINETICS_STD
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Schedule
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Values
from adm1opt.dae.names import qualify_keys, select_unit
from adm1opt.digester.inputs import titrator_offsets
from adm1opt.digester.model import build_model, find_highest_fos_tac, list_instruments
from adm1opt.digester.simulate import simulate_outputs
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.inference.model import Model
from adm1opt.inference.parameter import Parameter
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import STORE_LEVEL
from adm1opt.twins.gas_use import EFFICIENCY_STD, run_gas_store
from adm1opt.twins.mismatch import draw_sensor_errors, draw_strengths, draw_wander
from adm1opt.twins.scenarios import HISTORIES, MODES, Mode, Scenario, ScenarioSampler, usual_flows
from adm1opt.twins.upsets import UPSETS, Changes, TrueUpset, change_strengths, draw_sensor_fault, draw_upset

DAY = timedelta(days=1)
SUBSTEPS = 6  # per row, where a sensor reports means
_START = pd.Timestamp("2026-01-05")
_BATCH_SIZE = 24  # digesters that are drawn at once, in search of one that fits the mode
_MAX_BATCHES = 6
_TRANSIENT_DAYS = 2.0  # after a change of feed
_STREAM_SHARE = 0.5  # of the feed's volume, for a stream that states no usual flow
_STREAM_WANDER = (0.05, 0.25)  # The range of the σ of its logarithm.
# An upset that would take FOS/TAC beyond this, where a digester is past saving, is scaled down by these factors.
_MAX_UPSET_FOS_TAC = 2.0
_UPSET_SCALES = 0.85 ** np.arange(12)

Inhibitions = tuple[tuple[str, str, float], ...]


class WorldSettings(NamedTuple):
    """The settings by which worlds are drawn.

    Attributes:
        days: The length of the run.
        step: The spacing of the log's rows.
        substeps: The number of intervals in which each row is simulated.
        history: One of `HISTORIES`. By default it is drawn.
        kinetics_std: The standard deviation of the logarithm of each kinetic constant.
        warm_up: The days for which the first ration has been fed when the log begins. By default they are drawn.
        inhibitions: Terms that ADM1da lacks. Each is a process, a state, and the level of it that halves the rate.
        wander: Whether the feeds' strengths and the sensors have errors that last for days.
        upset: One of `UPSETS`, which happens late in the run.
    """

    days: float
    step: timedelta
    substeps: int = 1
    history: str | None = None
    kinetics_std: float = KINETICS_STD
    warm_up: float | None = None
    inhibitions: Inhibitions = ()
    wander: bool = False
    upset: str | None = None


@dataclass(frozen=True, eq=False)
class World:
    """A simulated run of a plant, in the kinetic form.

    Attributes:
        settings: How it was drawn.
        flows: The true value of each of the plant's `rates` during each row, in m³/d or kW.
        fine: Every state and output at each substep, up to the end of the last row.
        truth: The same at the rows. `transient` marks the 48 hours after each change of feed or, if there is an upset,
            all rows from it on.
        kinetics: The true kinetic constants, and the efficiencies of any engines.
        seed: Its seed, from which the lasting errors of its sensors are drawn too.
        upset: What went wrong, if anything did.
    """

    settings: WorldSettings
    flows: Float[Array, "rows rates"]
    fine: pd.DataFrame
    truth: pd.DataFrame
    kinetics: pd.Series
    seed: int
    upset: TrueUpset | None

    @classmethod
    def draw(
        cls, plant: Plant, mode: str, seed: int, settings: WorldSettings, true: Plant | None = None
    ) -> tuple[Self, np.random.Generator]:
        """Draw a world, and return it with the generator that drew it. The plant's sensors play no part.

        The world is drawn for `plant`, and then run on the `true` one with the settings' inhibitions. So a mismatch
        between the two changes no draw.

        Raises:
            InputError: The mode, the history or the upset is unknown.
            SolverError: Every drawn run sours the digester, or the chosen one cannot be simulated.
        """
        check_names([mode], MODES, "mode")
        if settings.history is not None:
            check_names([settings.history], HISTORIES, "history")
        if settings.upset is not None:
            check_names([settings.upset], UPSETS, "upset")
        rng = np.random.default_rng([seed, list(MODES).index(mode)])
        history = HISTORIES[rng.integers(len(HISTORIES))]  # It is always drawn, so that later draws stay the same.
        whole = true or plant
        plant, true = _keep_tanks(plant), _keep_tanks(whole)
        sampler = _make_sampler(plant, KINETIC, settings)
        scenario, kinetics, y = _draw_best(sampler, MODES[mode], settings.history or history, settings.days, rng)
        if true != plant or settings.inhibitions:
            nominal = sampler.model.nominal
            sampler = _make_sampler(true, _make_inhibited_form(settings.inhibitions), settings)
            kinetics = kinetics * sampler.model.nominal / nominal
            y = sampler.simulate_pasts([scenario], kinetics[None])
        model = sampler.model

        times = pd.date_range(_START, _START + settings.days * DAY, freq=settings.step, name="time")
        days = np.arange(len(times) * settings.substeps + 1) * (settings.step / DAY) / settings.substeps
        edges = days[:: settings.substeps]
        flows = np.hstack([scenario.flows_at(edges[:-1]), _draw_streams(plant, edges[:-1], seed)])
        flows = _dose_daily(plant, flows, _count_rows(DAY, settings.step))
        upset, sudden, wander = _draw_changes(sampler.plant, edges[:-1], flows[:, : len(plant.feeds)], settings, seed)
        for scale in _UPSET_SCALES:
            changes = {name: wander.get(name, 0) + scale * sudden.get(name, 0) for name in wander | sudden}
            schedule = Schedule.exact((*model.controls, *changes), edges, np.column_stack([flows, *changes.values()]))
            changed = _with_changed_inputs(model, tuple(changes))
            outputs = simulate_outputs(changed, y, kinetics, schedule, days, get_rtol("simulation"))
            if not sudden or find_highest_fos_tac(model, outputs).max() < _MAX_UPSET_FOS_TAC:
                break
        if not np.isfinite(outputs).all():
            raise SolverError(f"{plant.source}: the {mode} twin with seed {seed} cannot be simulated")

        fine = pd.DataFrame(outputs, columns=list(model.integrator.output_names))
        constants = dict(zip(KINETICS, kinetics, strict=True))
        if whole.gas_store:
            gas_rng = _make_rng(seed, "gas")
            drawn = {
                f"{n}.efficiency": e.efficiency * gas_rng.lognormal(0, EFFICIENCY_STD) for n, e in whole.engines.items()
            }
            use = run_gas_store(whole.with_values(drawn), fine, days, settings.substeps, settings.wander, gas_rng)
            flows, fine, constants = np.hstack([flows, use.rates]), fine.join(use.fine), constants | drawn
        since_change = edges[:-1, None] - scenario.changes
        after_change = ((since_change >= 0) & (since_change <= _TRANSIENT_DAYS)).any(axis=1)
        transient = edges[:-1] >= upset.day if upset else after_change
        truth = fine.iloc[: -1 : settings.substeps].set_axis(times).assign(transient=transient.astype(int))
        return cls(settings, flows, fine, truth, pd.Series(constants).rename_axis("parameter"), seed, upset), rng

    def find_upset(self, plant: Plant) -> TrueUpset | None:
        """Return the upset as a plant meets it: a failure strikes one of its sensors that are not a laboratory's."""
        if not self.upset or self.upset.cause != "sensor":
            return self.upset
        if not (online := [name for name, s in plant.sensors.items() if not QUANTITIES[s.measures].wet_chemistry]):
            raise InputError(f"{plant.source}: has no sensor that could fail, since a laboratory's values do not")
        return self.upset._replace(sensor=online[_make_rng(self.seed, "failed").integers(len(online))])

    def make_log(
        self, plant: Plant, every: Mapping[str, timedelta], normals: Callable[[str, int], Float[Array, "rows"]]
    ) -> pd.DataFrame:
        """Return the table that a plant would log of this run.

        Args:
            plant: A plant with the world's feeds, and any sensors.
            every: How often a sensor is read. By default wet-chemistry values are daily, and the others in every row.
            normals: Gives so many standard normal numbers for "feeds.NAME" or "sensors.NAME".
        """
        step = self.settings.step
        rows = len(self.truth)
        days = np.arange(rows) * (step / DAY)
        upset = self.find_upset(plant)
        columns = {}
        for (name, feed), flow in zip(plant.rates.items(), self.flows.T, strict=True):
            noisy = (flow * (1 + feed.rel_std * normals(f"feeds.{name}", rows))).clip(min=0)
            columns[name] = noisy * (step / DAY if feed.is_amount else 1) / feed.to_model
        outputs = {str(name): column.to_numpy() for name, column in self.fine.items()}
        for tank in plant.titrators:  # The world may have had none.
            outputs |= qualify_keys(tank, titrate(select_unit(tank, outputs), titrator_offsets(plant, tank, {}), NUMPY))
        for sensor in list_instruments(plant):
            quantity = plant.sensors[sensor.name].measures
            fine = sensor.read(outputs, {})
            if sensor.averaged:
                # A row reports the mean over the period that it begins, here by the trapezoidal rule.
                row_means = pd.Series(((fine[1:] + fine[:-1]) / 2).reshape(rows, -1).mean(axis=1))
                period = _count_rows(plant.sensors[sensor.name].period or step, step)
                exact = row_means.rolling(period).mean().shift(1 - period).to_numpy()
            else:
                exact = fine[: -1 : self.settings.substeps]
            errors = normals(f"sensors.{sensor.name}", rows)
            if self.settings.wander:
                errors = errors + draw_sensor_errors(days, _make_rng(self.seed, f"sensors.{sensor.name}"))
            if upset and upset.sensor == sensor.name:
                fault = draw_sensor_fault(days - upset.day, _make_rng(self.seed, "fault"))
                exact = exact * np.exp(sensor.rel_std * fault) + sensor.std * fault
            noisy = exact + sensor.noise(exact) * errors
            noisy = noisy.clip(0, 100 * sensor.scale) if quantity == STORE_LEVEL else noisy
            spacing = _count_rows(every.get(sensor.name, DAY if QUANTITIES[quantity].wet_chemistry else step), step)
            columns[sensor.name] = np.where(np.arange(rows) % spacing == 0, noisy, np.nan)
        return pd.DataFrame(columns, self.truth.index)


def _make_rng(seed: int, purpose: str) -> np.random.Generator:
    """Return a stream of random numbers for one purpose, so that drawing from it changes nothing else in a world."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), 2])


def _keep_tanks(plant: Plant) -> Plant:
    """Return a plant without its gas store, which acts on no tank. Each of its streams has a usual flow."""
    if plant.is_one_tank:
        return plant
    total = float(usual_flows(plant).sum())
    streams = {name: {"usual": s.usual or _STREAM_SHARE * total / s.to_model} for name, s in plant.streams.items()}
    sensors = {name: None for name, output in plant.sensor_outputs.items() if output == STORE_LEVEL}
    return plant.updated(gas_store=None, engines=None, flares=None, estimate=None, streams=streams, sensors=sensors)


def _draw_streams(plant: Plant, days: Float[Array, "rows"], seed: int) -> Float[Array, "rows streams"]:
    """Draw each stream's flow in m³/d, which wanders about its usual one."""
    factors = [draw_wander(days, _STREAM_WANDER, _make_rng(seed, f"streams.{name}")) for name in plant.streams]
    return plant.flows({})[len(plant.feeds) :] * np.exp(np.reshape(factors, (len(factors), len(days))).T)


def _draw_changes(
    plant: Plant, days: Float[Array, "rows"], flows: Float[Array, "rows feeds"], settings: WorldSettings, seed: int
) -> tuple[TrueUpset | None, Changes, Changes]:
    """Return a world's upset, what that adds to the inputs of the equations, and what the feeds' wander adds."""
    wander = {}
    if settings.wander:
        wander = change_strengths(plant, flows, draw_strengths(days, len(plant.feeds), _make_rng(seed, "feeds")))
    if settings.upset is None:
        return None, {}, wander
    return *draw_upset(settings.upset, plant, days, flows, _make_rng(seed, "upset")), wander


def _with_changed_inputs(model: Model, names: tuple[str, ...]) -> Model:
    """Return a model with further controls, each of which is added to the input of its name."""

    def bind(controls: Values, parameters: Values) -> Values:
        inputs = model.bind(controls, parameters)
        return {**inputs, **{name: inputs[name] + controls[name] for name in names}}

    return replace(model, controls=(*model.controls, *names), bind=bind) if names else model


def _make_sampler(plant: Plant, form: Dae, settings: WorldSettings) -> ScenarioSampler:
    kinetics = tuple(Parameter(name, plant.value(name), settings.kinetics_std) for name in KINETICS)
    return ScenarioSampler(plant, build_model(plant, form, kinetics), warm_up=settings.warm_up)


@cache
def _make_inhibited_form(inhibitions: Inhibitions) -> Dae:
    """Return the kinetic form with further non-competitive inhibitions."""

    def equations(v: Values, ops: Ops) -> Equations:
        inputs = dict(v)
        for process, state, level in inhibitions:
            inputs[f"f_{process}"] = inputs[f"f_{process}"] / (1 + v[state] / level)
        return KINETIC.equations(inputs, ops)

    return replace(KINETIC, equations=equations) if inhibitions else KINETIC


def _draw_best(
    sampler: ScenarioSampler, mode: Mode, history: str, days: float, rng: np.random.Generator
) -> tuple[Scenario, Float[Array, "kinetics"], Float[Array, "1 variables"]]:
    """Return a scenario, kinetics and start whose run fits the mode or, on a plant where none does, comes nearest."""
    nearest = np.inf
    for _ in range(_MAX_BATCHES):
        scenarios, kinetics, y, distances = sampler.draw(mode, history, days, _BATCH_SIZE, rng)
        i = distances.argmin()
        if distances[i] < nearest:
            nearest = distances[i]
            best = (scenarios[i], kinetics[i], y[i : i + 1])
        if nearest == 0:
            break
    if nearest == np.inf:
        source = sampler.plant.source
        raise SolverError(f"{source}: every drawn run sours the digester; give its feeds a lower `usual` rate")
    return best


def _count_rows(span: timedelta, step: timedelta) -> int:
    return max(round(span / step), 1)


def _dose_daily(plant: Plant, flows: Float[Array, "rows feeds"], rows_a_day: int) -> Float[Array, "rows feeds"]:
    """Give each feed that is logged as an amount the whole day's ration in one row, a third of the way into the day."""
    due = np.arange(len(flows)) % rows_a_day == rows_a_day // 3
    return np.where([feed.is_amount for feed in plant.rates.values()], flows * rows_a_day * due[:, None], flows)
