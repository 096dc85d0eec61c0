"""Digesters with drawn parameters, pasts and feed plans, and how well each fits a mode."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array
from adm1opt.digester.indicators import degradable_cod
from adm1opt.digester.model import build_model
from adm1opt.digester.steady_state import inoculum, integrate_phases, is_living, spin_up
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.scenarios import Mode, Scenario, draw_scenario, with_library

_LOOKS = 60
_INHERITED_PHASES = 3


class Candidates(NamedTuple):
    """`y` is each one's variables when its run begins. `miss` is infinite for one that dies, and zero for a hit."""

    scenarios: list[Scenario]
    parameters: Array
    y: Array
    miss: Array


@dataclass(frozen=True)
class ScenarioSampler:
    """Grows digesters of a plant's `model`, with its `trace` supply, to the tolerance for `purpose`.

    `warm_up` fixes the days of the past's last phase, in which the run's first ration is fed.
    """

    plant: Plant
    model: Model
    trace: float = 0.0
    purpose: str = "estimation"
    warm_up: float | None = None

    def draw(
        self, mode: Mode, history: str, days: float, count: int, rng: np.random.Generator, inherited: bool = False
    ) -> Candidates:
        """If `inherited`, they were not started up, but took over a working farm digester some weeks ago."""
        model, (former, cod), rtol = self.model, self._former, get_rtol(self.purpose)
        scenarios = [draw_scenario(self.plant, cod, mode, history, days, rng) for _ in range(count)]
        parameters = model.draw_parameters(rng.normal(size=(count, len(model.parameters))))
        if inherited:
            past, past_days = self._pasts(scenarios)
            latest = (own[:, -_INHERITED_PHASES:] for own in (past, past_days * rng.uniform(0.3, 1, (count, 1))))
            y = integrate_phases(
                former, inoculum(former, count, "farm_digester"), next(latest), next(latest), parameters, rtol
            )
        else:
            y = self.grown(scenarios, parameters)

        edges = np.linspace(0, days, _LOOKS + 1)
        inputs = model.inputs(np.array([s.at(edges[:-1]) for s in scenarios]), parameters[:, None])
        path = model.integrator.integrate(y, inputs, np.diff(edges), rtol)
        outputs = model.integrator.outputs(np.concatenate(path), np.concatenate(inputs))
        fos_tac = outputs[:, model.integrator.output_names.index("FOS_TAC")].reshape(count, -1)
        living = is_living(model, y) & is_living(model, path[:, -1])
        return Candidates(scenarios, parameters, y, np.where(living, mode.miss(fos_tac), np.inf))

    def grown(self, scenarios: list[Scenario], parameters: Array) -> Array:
        """The variables after each one's past."""
        return spin_up(self._former[0], *self._pasts(scenarios), parameters, get_rtol(self.purpose))

    def _pasts(self, scenarios: list[Scenario]) -> tuple[Array, Array]:
        past, days = np.array([s.past for s in scenarios]), np.array([s.past_days for s in scenarios])
        if self.warm_up is not None:
            days[:, -1] = self.warm_up
        return past, days

    @cached_property
    def _former(self) -> tuple[Model, Array]:
        """The model that can also be fed the library's substrates, and their degradable COD."""
        plant = with_library(self.plant)
        cod = degradable_cod(plant)[len(self.plant.feeds) :]
        return build_model(plant, self.model.dae, self.model.parameters, self.trace), cod
