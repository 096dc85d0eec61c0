"""The observer's network, and all that is stored of a trained one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from adm1opt.arrays import Array
from adm1opt.errors import InputError
from adm1opt.estimators.observer.features import Scales
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import has_pressure, migrate_pressure, pressure_bar
from adm1opt.twins.scenarios import usual_flows

_EMBEDDING, MEMORY, _HEAD = 128, 160, 256
_TANK = {"gas_reference_c", "convention"}  # other keys count only if set, so that new ones leave observers valid


class Recurrent(nn.Module):
    """An LSTM between two small perceptrons. It gives each answer's mean, and the logarithm of its scale."""

    def __init__(self, features: int, answers: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(features, _EMBEDDING), nn.Linear(_EMBEDDING, _EMBEDDING)
        self.memory = nn.LSTM(_EMBEDDING, MEMORY, batch_first=True)
        self.head, self.last = nn.Linear(_EMBEDDING + MEMORY, _HEAD), nn.Linear(_HEAD, 2 * answers)
        with torch.no_grad():  # the cells begin with memories from a day to months long (Tallec and Ollivier 2018)
            gates = self.memory.bias_hh_l0.view(4, MEMORY)
            gates[1] = torch.linspace(0.5, 5, MEMORY)
            gates[0] = -gates[1] / 2
            self.last.weight.mul_(0.1)
        self.float()

    def forward(self, shown: Tensor, cells: Any = None, rows: slice = slice(None)) -> tuple[Tensor, Tensor, Any]:
        """For (series, ticks, features). Answers are given for the ticks `rows`; last come the cells after all."""
        seen = self.first(shown)
        seen = seen + self.second(nn.functional.silu(seen))
        kept, cells = self.memory(seen, cells)
        hidden = nn.functional.silu(self.head(torch.cat([seen[:, rows], kept[:, rows]], dim=2)))
        mean, scale = self.last(hidden).chunk(2, dim=2)
        return mean, scale.clamp(-7, 3), cells


@dataclass(frozen=True, eq=False)
class TrainedObserver:
    """A trained observer as plain data.

    Attributes:
        plant: the `essence` of the plant that it is for.
        inflation: the factor on each answer's scale that makes it a standard deviation on the validation series.
        correlation: between the errors of the point's entries there.
        provenance: how it was trained.
        pressure: in the headspace of its twins, in bar. Files of format 1 have none, and mean PyADM1ODE's.
    """

    plant: Mapping[str, Any]
    scales: Scales
    weights: Mapping[str, Array]
    inflation: Array
    correlation: Array
    provenance: Mapping[str, Any]
    pressure: float | None = None

    def module(self) -> Recurrent:
        with torch.random.fork_rng(devices=[]):
            module = Recurrent(self.scales.features.shape[1], self.scales.answers.shape[1])
        try:
            module.load_state_dict({name: torch.tensor(own) for name, own in self.weights.items()})
        except RuntimeError as error:
            raise ValueError("the weights do not fit the network") from error
        return module

    def require(self, plant: Plant) -> None:
        """Raise `InputError` unless this is the plant that it was trained for."""
        given = plant_fingerprint(plant)
        for key in (key for key in {**self.plant, **given} if self.plant.get(key) != given.get(key)):
            raise InputError(f"{plant.source}: the observer was trained for a plant with other {key}; train another")
        trained = self.match_pressure(plant)
        bar = self.pressure or pressure_bar(migrate_pressure(plant.updated(digester={"pressure_bar": None})))
        if not has_pressure(trained, bar):
            raise InputError(f"{plant.source}: the observer was trained for a pressure_bar of {bar:.4g}; train another")

    def match_pressure(self, plant: Plant) -> Plant:
        """Return a plant as this observer's training meant it."""
        return plant if self.pressure else migrate_pressure(plant)


def plant_fingerprint(plant: Plant) -> dict[str, str]:
    """All of a plant that shapes its twins but the pressure, as texts to compare. Names and the log's form do not."""
    tank, feeds, sensors = plant.digester, plant.feeds.values(), plant.sensors.items()
    places = {name: str(i) for owners in (plant.feeds, plant.sensors) for i, name in enumerate(owners)}

    def unnamed(unknown: str) -> str:
        owner, dot, kind = unknown.rpartition(".")
        return places.get(owner, owner) + dot + kind

    figures = tank.model_dump(include=_TANK) | tank.model_dump(exclude_defaults=True, exclude={"pressure_bar"})
    stated = sorted((unnamed(name), std) for name, std in plant.estimate.std.items())
    parts = {
        "digester figures": sorted(figures.items()),
        "parameters": sorted(plant.parameters.items()),
        "substrates": [[f"{f.inlet[name]:.9g}" for name in sorted(f.inlet)] + [f.strength, f.level] for f in feeds],
        "feeds": [[f.is_amount, f.logged, f.rel_std] for f in feeds],
        "usual flows": [f"{flow:.9g}" for flow in usual_flows(plant)],
        "sensors": [
            [s.measures, s.std, s.rel_std, f"{plant.sensor_scale(n):.9g}", s.gain, s.offset] for n, s in sensors
        ],
        "unknowns": [tuple(map(unnamed, plant.unknowns)), stated],
    }
    return {key: repr(part) for key, part in parts.items()}
