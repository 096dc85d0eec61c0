"""The ways in which a log and the model can part, each as a lasting jump in some parameters."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array
from adm1opt.dae.data import Schedule
from adm1opt.digester.system import get_plant
from adm1opt.inference.model import Model, Parameter
from adm1opt.inference.problem import Problem

_PINNED = 1e-3  # the doubt about a parameter that is there only to be jumped in
_SIZES = {"sensor": 0.3, "feed": 0.5, "model": 1.0}  # σ of a jump in the logarithm
_LEAST = {"feed": 0.15, "model": 0.4}  # smaller jumps are within what any plant does
_PH_SIZE, _RECORD_SIZE = 0.05, 0.1
_FROM_THE_START = 0.1  # the chance that a fault was there all along
_STANDS_OUT = 3.0
LARGEST = 2.0  # of a jump that is tried in the model. A larger step in a record is a feed that starts or stops


@dataclass(frozen=True)
class FaultHypothesis:
    """What may have jumped.

    Attributes:
        names: of the sensors, feeds or kinetics that jump together.
        parameters: the model's names for their factors.
        size, least: σ of the jump's logarithm, and the smallest that matters.
        chance: the logarithm of its share among all suspects.
        steps: (steps,), the logarithm of each sudden change in a feed's record, and zero elsewhere. If given, the
            suspicion is that one of them never reached the digester, which names both a time and a size.
    """

    kind: Literal["sensor", "feed", "model"]
    names: tuple[str, ...]
    parameters: tuple[str, ...]
    size: float
    least: float
    chance: float = 0.0
    steps: Array | None = None

    def odds(self, score: Array, information: Array) -> tuple[Array, Array]:
        """For a jump at each step: its log odds, prior included, and its likeliest size."""
        if self.steps is None:
            mean, chance = np.zeros(1), np.full(len(score), (1 - _FROM_THE_START) / len(score))
            chance[0] = _FROM_THE_START
        else:
            mean, chance = -self.steps, (self.steps != 0) / np.count_nonzero(self.steps)
        precision, pull = information + self.size**-2, score + mean / self.size**2
        gained = (pull**2 / precision - (mean / self.size) ** 2 - np.log(precision * self.size**2)) / 2
        with np.errstate(divide="ignore"):
            return gained + self.chance + np.log(chance * (np.abs(pull / precision) >= self.least)), pull / precision


def suspects_of(problem: Problem) -> list[FaultHypothesis]:
    """Each sensor, each feed and each of the kinetics; and all gas meters, or all feeds, at once."""
    plant, used, found = get_plant(problem), problem.used, []
    scatter = {}
    for j, name in enumerate(plant.sensors):
        if level := np.abs(used.value[used.sensor == j]).sum() / max((used.sensor == j).sum(), 1):
            scatter[name] = float(problem.model.instruments[j].noise(level) / level)
    for names in _groups(list(scatter), [name for name in scatter if plant.sensors[name].measures in GAS_FLOWS]):
        size = _PH_SIZE if plant.sensors[names[0]].measures == "pH" else _SIZES["sensor"]
        least = min(scatter[name] for name in names)
        found.append(FaultHypothesis("sensor", names, tuple(f"{name}.gain" for name in names), size, least))

    fed = [name for name, flows in zip(plant.feeds, problem.steps.values.T, strict=False) if flows.any()]
    for names in _groups(fed, fed):
        levels = tuple(f"{name}.level" for name in names)
        found.append(FaultHypothesis("feed", names, levels, _SIZES["feed"], _LEAST["feed"]))
        # A drifting strength takes up a richer substrate, and a jump in the flow does not look quite like one.
        if set(strengths := tuple(f"{name}.strength" for name in names)) <= set(plant.drifts):
            found.append(FaultHypothesis("feed", names, strengths, _SIZES["feed"], _LEAST["feed"]))
        if (steps := _record_steps(problem.steps, names)).any():
            found.append(FaultHypothesis("feed", names, levels, _RECORD_SIZE, _LEAST["feed"], steps=steps))
    found += [FaultHypothesis("model", (name,), (name,), _SIZES["model"], _LEAST["model"]) for name in KINETICS]
    sorts = [(suspect.kind, suspect.steps is None) for suspect in found]
    shares = (1 / (len(set(sorts)) * sorts.count(sort)) for sort in sorts)
    return [replace(suspect, chance=np.log(share)) for suspect, share in zip(found, shares, strict=True)]


def lacking(problem: Problem, suspects: list[FaultHypothesis]) -> tuple[Parameter, ...]:
    """The suspects' parameters that a problem holds fixed, each pinned at its value."""
    names = dict.fromkeys(name for suspect in suspects for name in suspect.parameters)
    return tuple(
        Parameter(name, get_plant(problem).value(name), _PINNED)
        for name in names
        if name not in problem.model.parameter_names
    )


def directions(model: Model, suspects: list[FaultHypothesis]) -> Array:
    """(point, suspects): what a jump of size one adds to a point."""
    return np.array([[name in suspect.parameters for suspect in suspects] for name in model.point_names], dtype=float)


def _groups(each: list[str], together: list[str]) -> list[tuple[str, ...]]:
    return [(name,) for name in each] + [tuple(together)] * (len(together) > 1)


def _record_steps(feed: Schedule, names: tuple[str, ...]) -> Array:
    """Where the feeds' sum changes by far more than its noise, and than it does just before and after: not in a ramp.

    Pauses between doses do not count.
    """
    columns = [feed.names.index(name) for name in names]
    flows, steps = feed.values[:, columns].sum(axis=1), np.zeros(len(feed.values))
    if len(fed := np.flatnonzero(flows)) > 1:
        changes = np.diff(np.log(flows[fed]))
        around = sliding_window_view(np.pad(np.abs(changes), 2), 5)[:, [0, 1, 3, 4]].mean(axis=1)
        noise = np.sqrt(2) * feed.rel_std[fed[1:]][:, columns].min(axis=1)
        steps[fed[1:]] = changes * (
            np.abs(changes) > np.maximum(_STANDS_OUT * np.maximum(noise, around), _LEAST["feed"])
        )
    return steps * (np.abs(steps) < LARGEST)
