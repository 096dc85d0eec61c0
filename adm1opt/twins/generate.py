"""Twins: simulated runs of a plant, with a noisy log for the estimators and the truth for the scorer."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from adm1opt.core.dae import Array
from adm1opt.core.forms import KINETIC
from adm1opt.core.parameters import KINETICS, KINETICS_STD
from adm1opt.core.species import STATES
from adm1opt.errors import InputError, SolverError, suggest
from adm1opt.files import StrPath, shipped, write_table
from adm1opt.plant.events import Schedule
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.units import span
from adm1opt.simulation.digester import digester_model
from adm1opt.simulation.integrator import tolerance
from adm1opt.simulation.model import Model, Parameter
from adm1opt.simulation.run import follow
from adm1opt.twins.candidates import Nursery
from adm1opt.twins.scenarios import HISTORIES, MODES, Mode, Scenario

_ORIGIN = pd.Timestamp("2026-01-05")
_DAY = timedelta(days=1)
TITRATED = ("VFA", "TAC", "FOS_TAC", "acetate", "propionate", "NH4_N")
_TRUTH = (*STATES, "Q_gas", "Q_ch4", "Q_co2", "pH", "TS", "VFA", "TAC", "FOS_TAC")
_CANDIDATES, _ROUNDS = 24, 6
_SUBSTEPS = 6  # per row, for averaged sensors
_TRANSIENT_DAYS = 2.0


@dataclass(frozen=True)
class Twin:
    """Estimators get `plant` and `log`, and nothing else.

    Attributes:
        table: the log as the plant would have saved it.
        truth: states and outputs by time; `transient` marks the 48 hours after each change of feed.
        kinetics: the true kinetics, as factors on the plant file's.
    """

    plant: Plant
    log: Log
    table: pd.DataFrame
    truth: pd.DataFrame
    kinetics: pd.Series

    def save(self, folder: StrPath) -> None:
        """Write `plant.toml`, `log.csv`, `truth.csv` and `kinetics.csv` into a folder."""
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot be made: {error.strerror}") from error
        self.plant.save(Path(folder, "plant.toml"))
        for name, table in {"log": self.table, "truth": self.truth, "kinetics": self.kinetics.to_frame()}.items():
            write_table(table, Path(folder, f"{name}.csv"))


def example_plant() -> Plant:
    """A farm plant with four feeds, a gas meter and analyser, a pH probe and a solids probe."""
    return Plant.from_dict(shipped("models", "example_plant"), source="the example plant")


def twin(
    plant: Plant,
    mode: str = "low_high",
    seed: int = 0,
    *,
    days: float = 60,
    history: str | None = None,
    step: str = "1h",
    every: Mapping[str, str] = {},
) -> Twin:
    """Draw kinetics, a past, a feed plan and noise, and run the plant in the kinetic form.

    Args:
        mode: "stable_low", "low_high", "oscillating" or "stable_high".
        history: "constant" or "varied": the feeding before the run. By default either, by chance.
        step: the spacing of the log's rows. A feed whose unit is an amount is dosed in one row a day.
        every: how often a sensor is read. By default wet-chemistry values are daily, and the others in every row.
    """
    if mode not in MODES:
        raise InputError(f"unknown mode {mode!r}: {suggest(mode, MODES)}")
    if history not in (*HISTORIES, None):
        raise InputError(f"unknown history {history!r}: {suggest(str(history), HISTORIES)}")
    for name in every.keys() - plant.sensors.keys():
        raise InputError(f"{plant.source} has no sensor {name!r}: {suggest(name, plant.sensors)}")
    spacing = span(step, "step")
    if not spacing <= days * _DAY:
        raise InputError(f"a twin of {days} days cannot have a step of {step}")
    rng = np.random.default_rng([seed, list(MODES).index(mode)])
    model = digester_model(plant, KINETIC, tuple(Parameter(name, plant.value(name), KINETICS_STD) for name in KINETICS))
    by_chance = HISTORIES[rng.integers(len(HISTORIES))]
    scenario, kinetics, y = _choose(plant, model, MODES[mode], history or by_chance, days, rng)

    times = pd.date_range(_ORIGIN, _ORIGIN + days * _DAY, freq=spacing, name="time")
    substeps = _SUBSTEPS if any(sensor.averaged for sensor in plant.sensors.values()) else 1
    fine = np.arange(len(times) * substeps + 1) * (spacing / _DAY) / substeps
    edges, flows = fine[::substeps], _dosed(plant, scenario.at(fine[:-1:substeps]), max(round(_DAY / spacing), 1))
    outputs = follow(model, y, kinetics, Schedule.exact(model.controls, edges, flows), fine, tolerance("simulation"))
    if not np.isfinite(outputs).all():
        raise SolverError(f"{plant.source}: the {mode} twin with seed {seed} cannot be simulated")

    truth = pd.DataFrame(outputs[:-1:substeps], times, list(model.integrator.output_names))[list(_TRUTH)]
    since = edges[:-1, None] - scenario.changes
    truth["transient"] = ((since >= 0) & (since <= _TRANSIENT_DAYS)).any(axis=1).astype(int)
    shown = model.read(outputs, np.tile(kinetics, (len(outputs), 1)))
    table = pd.DataFrame(
        _reported(plant, flows, spacing, rng) | _readings(plant, model, shown, substeps, spacing, every, rng), times
    )
    plant = plant.plainly_logged().updated(prior=None)
    factors = pd.Series(kinetics / model.nominal, pd.Index(KINETICS, name="parameter"), name="factor")
    return Twin(plant, plant.read_log(table), table, truth, factors)


def _choose(
    plant: Plant, model: Model, mode: Mode, history: str, days: float, rng: np.random.Generator
) -> tuple[Scenario, Array, Array]:
    """A scenario, kinetics and start whose run fits the mode or, on a plant where none does, comes nearest."""
    best: tuple[float, tuple[Scenario, Array, Array]] | None = None
    nursery = Nursery(plant, model)
    for _ in range(_ROUNDS):
        scenarios, kinetics, y, miss = nursery.draw(mode, history, days, _CANDIDATES, rng)
        if miss[i := miss.argmin()] < (best[0] if best else np.inf):
            best = miss[i], (scenarios[i], kinetics[i], y[i : i + 1])
        if best and best[0] == 0:
            break
    if best is None:
        raise SolverError(f"{plant.source}: every drawn run sours the digester; give its feeds a lower `usual` rate")
    return best[1]


def _dosed(plant: Plant, flows: Array, rows_a_day: int) -> Array:
    """Feeds that are logged as amounts get the whole day's ration in one row, at a third of the day."""
    due = np.arange(len(flows)) % rows_a_day == rows_a_day // 3
    return np.where([feed.is_amount for feed in plant.feeds.values()], flows * rows_a_day * due[:, None], flows)


def _reported(plant: Plant, flows: Array, spacing: timedelta, rng: np.random.Generator) -> dict[str, Array]:
    columns = {}
    for (name, feed), flow in zip(plant.feeds.items(), flows.T, strict=True):
        noisy = (flow * rng.normal(1, feed.rel_std, len(flow))).clip(min=0)
        columns[name] = noisy * (spacing / _DAY if feed.is_amount else 1) / feed.to_m3
    return columns


def _readings(
    plant: Plant,
    model: Model,
    shown: Array,
    substeps: int,
    spacing: timedelta,
    every: Mapping[str, str],
    rng: np.random.Generator,
) -> dict[str, Array]:
    columns = {}
    for instrument, sensor, fine in zip(model.instruments, plant.sensors.values(), shown.T, strict=True):
        level = (
            ((fine[1:] + fine[:-1]) / 2).reshape(-1, substeps).mean(axis=1) if sensor.averaged else fine[:-1:substeps]
        )
        cadence = span(every.get(instrument.name, _DAY if sensor.measures in TITRATED else spacing), "every")
        due = np.arange(len(level)) % max(round(cadence / spacing), 1) == 0
        columns[instrument.name] = np.where(due, rng.normal(level, instrument.noise(level)), np.nan)
    return columns
