"""What truly happens in a twin, before any sensor has seen it."""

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
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Values
from adm1opt.digester.model import build_model, titrator_offsets
from adm1opt.digester.simulate import simulate_outputs
from adm1opt.errors import SolverError, check_names
from adm1opt.inference.model import Parameter
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.candidates import ScenarioSampler
from adm1opt.twins.scenarios import HISTORIES, MODES, Mode, Scenario

DAY = timedelta(days=1)
SUBSTEPS = 6  # per row, for averaged sensors
TITRATED = ("VFA", "TAC", "FOS_TAC", "acetate", "propionate", "NH4_N", *TITRATOR_OUTPUTS)
_ORIGIN = pd.Timestamp("2026-01-05")
_CANDIDATES, _ROUNDS = 24, 6
_TRANSIENT_DAYS = 2.0

Normals = Callable[[str, int], Array]  # so many standard normals for "feeds.NAME" or "sensors.NAME"


class Nature(NamedTuple):
    """How worlds are drawn.

    Attributes:
        step: the spacing of the rows, each of which is simulated in `substeps`.
        warm_up: the days for which the first ration has been fed when the log begins. By default that is drawn.
        inhibitions: terms that ADM1da lacks, each a process, a state, and the level of it that halves the rate.
    """

    days: float
    step: timedelta
    substeps: int = 1
    history: str | None = None
    kinetics_std: float = KINETICS_STD
    warm_up: float | None = None
    inhibitions: tuple[tuple[str, str, float], ...] = ()


@dataclass(frozen=True, eq=False)
class World:
    """A run of a plant in the kinetic form.

    Attributes:
        flows: (rows, feeds) in m³/d.
        fine: every state and output at each substep, up to the end of the last row.
        truth: the same at the rows; `transient` marks the 48 hours after each change of feed.
        kinetics: the true ones.
    """

    nature: Nature
    flows: Array
    fine: pd.DataFrame
    truth: pd.DataFrame
    kinetics: pd.Series

    @classmethod
    def drawn(
        cls, plant: Plant, mode: str, seed: int, nature: Nature, true: Plant | None = None
    ) -> tuple[Self, np.random.Generator]:
        """The world, and the generator that drew it. The plant's sensors play no part.

        It is drawn for `plant`, and then run on the `true` one with the inhibitions, so a mismatch changes no draw.
        """
        check_names([mode], MODES, "mode")
        check_names([nature.history] * (nature.history is not None), HISTORIES, "history")
        rng, substeps = np.random.default_rng([seed, list(MODES).index(mode)]), nature.substeps
        nursery, by_chance = _nursery(plant, KINETIC, nature), HISTORIES[rng.integers(len(HISTORIES))]
        scenario, kinetics, y = _choose(nursery, MODES[mode], nature.history or by_chance, nature.days, rng)
        if (true or plant) != plant or nature.inhibitions:
            drawn_for, nursery = nursery.model.nominal, _nursery(true or plant, _form(nature.inhibitions), nature)
            kinetics = kinetics * nursery.model.nominal / drawn_for
            y = nursery.grown([scenario], kinetics[None])
        model = nursery.model

        times = pd.date_range(_ORIGIN, _ORIGIN + nature.days * DAY, freq=nature.step, name="time")
        days = np.arange(len(times) * substeps + 1) * (nature.step / DAY) / substeps
        edges, flows = days[::substeps], _dosed(plant, scenario.at(days[:-1:substeps]), _rows_in(DAY, nature.step))
        outputs = simulate_outputs(
            model, y, kinetics, Schedule.exact(model.controls, edges, flows), days, get_rtol("simulation")
        )
        if not np.isfinite(outputs).all():
            raise SolverError(f"{plant.source}: the {mode} twin with seed {seed} cannot be simulated")
        fine, since = (
            pd.DataFrame(outputs, columns=list(model.integrator.output_names)),
            edges[:-1, None] - scenario.changes,
        )
        transient = ((since >= 0) & (since <= _TRANSIENT_DAYS)).any(axis=1).astype(int)
        truth = fine.iloc[:-1:substeps].set_axis(times).assign(transient=transient)
        return cls(nature, flows, fine, truth, pd.Series(kinetics, pd.Index(KINETICS, name="parameter"))), rng

    def logged(self, plant: Plant, every: Mapping[str, timedelta], normals: Normals) -> pd.DataFrame:
        """The table that a plant with these feeds would save. Wet chemistry is daily, unless `every` says otherwise."""
        step, substeps, rows, columns = self.nature.step, self.nature.substeps, len(self.truth), {}
        for (name, feed), flow in zip(plant.feeds.items(), self.flows.T, strict=True):
            noisy = (flow * (1 + feed.rel_std * normals(f"feeds.{name}", rows))).clip(min=0)
            columns[name] = noisy * (step / DAY if feed.is_amount else 1) / feed.to_m3
        outputs = {str(name): column.to_numpy() for name, column in self.fine.items()}
        outputs |= titrate(outputs, titrator_offsets(plant, {}), NUMPY)  # the world may have been drawn without sensors
        for sensor in build_model(plant, KINETIC).instruments:
            fine = sensor.read({sensor.output: outputs[sensor.output]}, {})
            count = _rows_in(every.get(sensor.name, DAY if sensor.output in TITRATED else step), step)
            level = fine[:-1:substeps]
            if sensor.averaged:
                means = pd.Series(((fine[1:] + fine[:-1]) / 2).reshape(-1, substeps).mean(axis=1))
                length = _rows_in(plant.sensors[sensor.name].period or step, step)
                level = means.rolling(length).mean().shift(1 - length).to_numpy()
            read = level + sensor.noise(level) * normals(f"sensors.{sensor.name}", rows)
            columns[sensor.name] = np.where(np.arange(rows) % count == 0, read, np.nan)
        return pd.DataFrame(columns, self.truth.index)


def _nursery(plant: Plant, form: Dae, nature: Nature) -> ScenarioSampler:
    unknowns = tuple(Parameter(name, plant.value(name), nature.kinetics_std) for name in KINETICS)
    return ScenarioSampler(plant, build_model(plant, form, unknowns), warm_up=nature.warm_up)


@cache
def _form(inhibitions: tuple[tuple[str, str, float], ...]) -> Dae:
    def equations(v: Values, ops: Ops) -> Equations:
        slowed = dict(v)
        for process, state, level in inhibitions:
            slowed[f"f_{process}"] = slowed[f"f_{process}"] / (1 + v[state] / level)
        return KINETIC.equations(slowed, ops)

    return replace(KINETIC, equations=equations) if inhibitions else KINETIC


def _choose(
    nursery: ScenarioSampler, mode: Mode, history: str, days: float, rng: np.random.Generator
) -> tuple[Scenario, Array, Array]:
    """A scenario, kinetics and start whose run fits the mode or, on a plant where none does, comes nearest."""
    best: tuple[float, tuple[Scenario, Array, Array]] | None = None
    for _ in range(_ROUNDS):
        scenarios, kinetics, y, miss = nursery.draw(mode, history, days, _CANDIDATES, rng)
        if miss[i := miss.argmin()] < (best[0] if best else np.inf):
            best = miss[i], (scenarios[i], kinetics[i], y[i : i + 1])
        if best and best[0] == 0:
            break
    if best is None:
        raise SolverError(
            f"{nursery.plant.source}: every drawn run sours the digester; give its feeds a lower `usual` rate"
        )
    return best[1]


def _rows_in(span: timedelta, step: timedelta) -> int:
    return max(round(span / step), 1)


def _dosed(plant: Plant, flows: Array, rows_a_day: int) -> Array:
    """Feeds that are logged as amounts get the whole day's ration in one row, at a third of the day."""
    due = np.arange(len(flows)) % rows_a_day == rows_a_day // 3
    return np.where([feed.is_amount for feed in plant.feeds.values()], flows * rows_a_day * due[:, None], flows)
