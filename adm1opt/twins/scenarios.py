"""Random feeding scenarios for a plant in several modes of operation, and the digesters that they lead to.

A scenario is a past, which gives the digester its initial state, and a feed plan for the run. All the distributions
are heuristics of our own, chosen to span the ways in which farm plants are fed. A seed must always give the same twin,
so the order of the random draws must not change.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from adm1opt.arrays import Array, Float
from adm1opt.digester.indicators import degradable_cod, is_additive, is_fed_into
from adm1opt.digester.inputs import PlantInputs
from adm1opt.digester.model import find_highest_fos_tac, with_fills
from adm1opt.digester.steady_state import inoculum, integrate_phases, is_living, spin_up
from adm1opt.files import read_shipped
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant

HISTORIES = ("constant", "varied")
START_UP = "start_up"
_PHASES = 6  # of the feed plan
_INHERITED_PHASES = 3  # of the past, which a digester goes through if it was taken over and not started up
_FORMER_SUBSTRATES = 3  # from the library, which a past may have fed besides the plant's own
_FOS_TAC_SAMPLES = 60  # by which a run is compared with its mode
# For a plant that states no usual feed:
_DEFAULT_LOAD = 3.4  # kg degradable COD/(m³·d)
_MIN_RETENTION_DAYS = 25.0


@dataclass(frozen=True)
class Mode:
    """A mode of operation. Its loads are multiples of the plant's usual one.

    Attributes:
        draw_loads: Draws the load of each phase of the feed plan.
        recent_loads: The range of the loads in the weeks before the run.
        lowest, highest: The ranges in which the run's lowest and highest FOS/TAC should lie.
        is_start_up: Whether the past is that of an inoculum, which has then stood unfed.
    """

    draw_loads: Callable[[Generator], Float[Array, "phases"]]
    recent_loads: tuple[float, float]
    lowest: tuple[float, float]
    highest: tuple[float, float]
    is_start_up: bool = False

    def distance(self, fos_tac: Float[Array, "runs times"]) -> Float[Array, "runs"]:
        """Return by how much each run's lowest and highest FOS/TAC lie outside their ranges, in sum."""
        low = fos_tac.min(axis=1)
        high = fos_tac.max(axis=1)
        return np.abs(low - low.clip(*self.lowest)) + np.abs(high - high.clip(*self.highest))


_LOW = (0.34, 0.64)
MODES = {
    "stable_low": Mode(lambda rng: rng.uniform(*_LOW, _PHASES), _LOW, (0, 0.3), (0, 0.3)),
    "low_high": Mode(
        lambda rng: np.linspace(rng.uniform(0.35, 0.5), rng.uniform(1.37, 1.92), _PHASES), _LOW, (0, 0.3), (0.6, 1.3)
    ),
    "oscillating": Mode(
        lambda rng: rng.uniform((0.34, 1.2), (0.6, 1.92), (_PHASES // 2, 2)).ravel(), _LOW, (0, 0.3), (0.35, 1.3)
    ),
    "stable_high": Mode(lambda rng: rng.uniform(0.94, 1.54, _PHASES), (1.1, 2.0), (0.4, 1.5), (0.4, 1.5)),
    "usual": Mode(lambda rng: rng.uniform(0.75, 1.25, _PHASES), (0.75, 1.25), (0, 0.3), (0, 0.45)),
    START_UP: Mode(lambda rng: np.linspace(0.1, rng.uniform(0.5, 0.9), _PHASES), (0.6, 1.1), (0, 0.3), (0, 0.8), True),
}
BENCHMARK_MODES = tuple(MODES)[:4]  # Those of PyADM1ODE_estimate's protocol. A set of twins takes them in turn.


@dataclass(frozen=True)
class Scenario:
    """How a digester is fed before and during a run.

    Attributes:
        past: The flows in m³/d in each phase before the run, of the plant's feeds and then the library's substrates.
            The last phase has the run's first ration.
        past_days: The length of each of those phases.
        flows: The flows in m³/d in each phase of the run.
        changes: The day on which the ramp to each later phase begins.
        ramp: The days that a ramp takes.
    """

    past: Float[Array, "past all_feeds"]
    past_days: Float[Array, "past"]
    flows: Float[Array, "phases feeds"]
    changes: Float[Array, "phases-1"]
    ramp: float

    def flows_at(self, days: Float[Array, "times"]) -> Float[Array, "times feeds"]:
        """Return the flows in m³/d at these days of the run."""
        return self.flows[0] + ((days[:, None] - self.changes) / self.ramp).clip(0, 1) @ np.diff(self.flows, axis=0)


class Candidates(NamedTuple):
    """A batch of drawn digesters.

    Attributes:
        scenarios: How each is fed.
        parameters: Its values of the model's parameters.
        y: Its variables when the run begins.
        miss: Its run's `Mode.distance`: zero if it fits the mode, and infinite if the digester sours.
    """

    scenarios: list[Scenario]
    parameters: Float[Array, "batch parameters"]
    y: Float[Array, "batch variables"]
    distance: Float[Array, "batch"]


@dataclass(frozen=True)
class ScenarioSampler:
    """Draws scenarios and parameters for a plant, and simulates them.

    Attributes:
        plant: The plant.
        model: Its model, from whose priors the parameters are drawn.
        trace: The trace supply that the model was built with (see `build_model`).
        purpose: The name of the integrator's tolerance.
        warm_up: The days of the past's last phase, in which the run's first ration is fed. By default they are drawn.
        draw_parameters: Turns standard normal numbers into parameters, in place of the model's priors.
    """

    plant: Plant
    model: Model
    trace: float = 0.0
    purpose: str = "estimation"
    warm_up: float | None = None
    draw_parameters: Callable[[Parameters], Parameters] | None = None

    def draw(
        self, mode: Mode, history: str, days: float, count: int, rng: Generator, inherited: bool = False
    ) -> Candidates:
        """Draw `count` digesters with runs of so many `days`, after a past of one of the `HISTORIES`.

        If `inherited`, they were not started up from an inoculum, but took over a working farm digester weeks ago.
        """
        model = self.model
        rtol = get_rtol(self.purpose)
        scenarios = [self._draw_scenario(mode, history, days, rng) for _ in range(count)]
        parameters = (self.draw_parameters or model.draw_parameters)(rng.normal(size=(count, len(model.parameters))))
        if inherited:
            past = np.array([s.past[-_INHERITED_PHASES:] for s in scenarios])
            past_days = [s.past_days[-_INHERITED_PHASES:] for s in scenarios] * rng.uniform(0.3, 1, (count, 1))
            start = inoculum(self._past_model, count, "farm_digester")
            y = integrate_phases(self._past_model, start, past, past_days, parameters, rtol)
        else:
            y = self.simulate_pasts(scenarios, parameters)

        edges = np.linspace(0, days, _FOS_TAC_SAMPLES + 1)
        inputs = model.inputs(np.array([scenario.flows_at(edges[:-1]) for scenario in scenarios]), parameters[:, None])
        path = model.integrator.integrate(y, inputs, np.diff(edges), rtol)
        outputs = model.integrator.outputs(np.concatenate(path), np.concatenate(inputs))
        fos_tac = find_highest_fos_tac(model, outputs).reshape(count, -1)
        living = is_living(model, y) & is_living(model, path[:, -1])
        return Candidates(scenarios, parameters, y, np.where(living, mode.distance(fos_tac), np.inf))

    def simulate_pasts(
        self, scenarios: list[Scenario], parameters: Float[Array, "batch parameters"]
    ) -> Float[Array, "batch variables"]:
        """Return each digester's variables after a start-up from an inoculum and then its past."""
        past = np.array([s.past for s in scenarios])
        past_days = np.array([s.past_days for s in scenarios])
        y = spin_up(self._past_model, past, past_days, parameters, get_rtol(self.purpose))
        return with_fills(self.model, y, {name: tank.initial_fill for name, tank in self.plant.all_tanks.items()})

    def _draw_scenario(self, mode: Mode, history: str, days: float, rng: Generator) -> Scenario:
        """Draw a feed plan whose phases each have a mix and a load, and a past that leads up to it."""
        usual = usual_flows(self.plant)
        cod = degradable_cod(self.plant)
        density = np.array([feed.density for feed in self.plant.feeds.values()])
        fed_tanks = [is_fed_into(self.plant, tank) for tank in dict.fromkeys(self.plant.feed_tanks.values())]
        usual_bias = rng.uniform(0, 0.7)  # At 0 every feed is as likely to lead a mix, and at 1 the usual ones do.

        def draw_mix() -> Float[Array, "feeds"]:
            """Draw flows of two or more feeds with the usual load. Additives keep their usual flows."""
            used = rng.permutation(len(usual)) < rng.integers(min(2, len(usual)), len(usual) + 1)
            flows = used * rng.gamma(1.5, size=len(usual)) * (usual * density + 1e-9) ** usual_bias / density
            for fed in fed_tanks:  # Each tank keeps its load.
                part = flows[fed] if flows[fed] @ cod[fed] else usual[fed]
                flows[fed] = part * (usual[fed] @ cod[fed]) / max(part @ cod[fed], 1e-300)
            return np.where(is_additive(self.plant), usual, flows)

        mixes = [draw_mix() for _ in range(_PHASES)]
        flows = mode.draw_loads(rng)[:, None] * mixes

        # `former_share` is the part of each past phase's load that came from substrates which the plant file lacks.
        loads = (rng.uniform(0.35, 0.9), *rng.uniform(0.35, 1.2, 2), *rng.uniform(*mode.recent_loads, 2))
        phase = np.arange(len(loads))
        if history == "constant":
            # The first phase, if it is long, stands for the other plant that the inoculum came from.
            past = np.outer(loads, mixes[0])
            former_share = np.where(phase == 0, rng.uniform(0, 1), 0)
            early_days = [rng.choice([1.0, 300.0]), np.exp(rng.uniform(3.5, 6))]
            past_days = [*early_days, *rng.uniform(2, 25, 3), np.exp(rng.uniform(1.5, 4.5))]
        else:
            # Some plants kept to another ration, some changed it all the time, and some have had today's for months.
            ration = usual if rng.random() < 0.5 else (draw_mix() + draw_mix()) / 2
            ration_chance = rng.choice([0.0, 0.5, 1.0])
            past = np.array([load * (ration if rng.random() < ration_chance else draw_mix()) for load in loads])
            past_days = [rng.uniform(40, 300), *rng.uniform(5, rng.uniform(20, 60), 4), np.exp(rng.uniform(0, 5))]
            former_share = rng.choice([0.0, rng.uniform(0.2, 1)]) * (phase < rng.integers(2, len(loads) + 1))
        library = len(self._library_cod)
        former_mix = (rng.permutation(library) < _FORMER_SUBSTRATES) * rng.gamma(1.5, size=library)
        former_flows = np.outer(
            former_share * (past @ (cod * fed_tanks[0])) / (former_mix @ self._library_cod), former_mix
        )
        past = np.block(
            [[past * (1 - former_share[:, None] * fed_tanks[0]), former_flows], [flows[0], np.zeros(library)]]
        )
        if mode.is_start_up:
            past[-1] = 0
            past_days[-1] = rng.uniform(2, 20)
        if self.warm_up is not None:
            past_days[-1] = self.warm_up

        phase_days = days / _PHASES
        changes = phase_days * (np.arange(1, _PHASES) + rng.uniform(-0.2, 0.2, _PHASES - 1))
        return Scenario(past, np.array(past_days), flows, changes, min(1.0, phase_days / 2))

    @cached_property
    def _past_plant(self) -> Plant:
        """The plant with every substrate of the library as a further feed, into the tank of its first."""
        names = read_shipped("models", "substrates")
        keys = {"unit": "t/d", "into": next(iter(self.plant.feeds.values())).into}
        return self.plant.updated(feeds={f"former {name}": {"substrate": name, **keys} for name in names})

    @cached_property
    def _past_model(self) -> Model:
        plant = self._past_plant
        return replace(self.model, controls=tuple(plant.controls), bind=PlantInputs(plant, self.trace))

    @cached_property
    def _library_cod(self) -> Float[Array, "library"]:
        """The degradable COD of the library's substrates, in kg/m³."""
        return degradable_cod(self._past_plant)[len(self.plant.feeds) :]


def usual_flows(plant: Plant) -> Float[Array, "feeds"]:
    """Return the plant file's usual feed in m³/d or, if it states none, equal masses at a common loading rate."""
    if stated := {name: feed.usual for name, feed in plant.feeds.items() if feed.usual}:
        return plant.flows(stated)[: len(plant.feeds)]
    flows = np.zeros(len(plant.feeds))
    for name, tank in plant.all_tanks.items():
        mix = is_fed_into(plant, name) * ~is_additive(plant) * [1 / feed.density for feed in plant.feeds.values()]
        if mix.any():
            volume_needed = max(mix @ degradable_cod(plant) / _DEFAULT_LOAD, mix.sum() * _MIN_RETENTION_DAYS)
            flows += mix * tank.liquid_volume_m3 / volume_needed
    return flows
