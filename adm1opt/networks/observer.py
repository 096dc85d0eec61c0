"""The pre-trained observer, as users set it up."""

import hashlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from filelock import FileLock

from adm1opt.archive import Archive, Record, Schema
from adm1opt.arguments import check_count, check_function
from adm1opt.core.analyses import CRITICAL_FOS_TAC
from adm1opt.errors import InputError
from adm1opt.estimation.estimate import Estimate
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.posing import FIRST_LOOK, outline
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.settings import check_settings
from adm1opt.files import StrPath
from adm1opt.networks.devices import check_device, one_thread
from adm1opt.networks.lessons import Teacher
from adm1opt.networks.pinn import PINN
from adm1opt.networks.recurrent import Learned, essence
from adm1opt.networks.schooling import School
from adm1opt.networks.ticks import Scales
from adm1opt.networks.tuning import check_tunable, tuned
from adm1opt.networks.watching import Watch, Watcher
from adm1opt.online.outset import TRACKING_ROUGHNESS, collected
from adm1opt.online.report import causal_estimate
from adm1opt.online.run import Run
from adm1opt.online.tracker import LATE, Follower
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_bar
from adm1opt.progress import Progress, silent
from adm1opt.runtime import focused
from adm1opt.simulation.libraries import cache_folder
from adm1opt.simulation.model import Model

STEPS, TUNING_STEPS = 22_000, 300
_FILE = Archive("observer", 2)
_SCHEMA = (
    Record("Learned", Learned, "plant scales weights widening correlation provenance pressure"),
    Record("Scales", Scales, "coordinates floors flow reading features answers reading_range flow_range gas_range"),
)
_RECIPE = "1"  # of the training, for the cache


@dataclass(frozen=True)
class Observer:
    """Estimates states and parameters causally, with a recurrent network that was trained on twins of the plant.

    Attributes:
        network: from `train`, `tune` or `load`. Without one, the plant's is taken from the cache, or trained for it.
        tell: gets a sentence when that happens.
        limit, max_misfit: as for `UKF`.
    """

    network: Learned | None = field(default=None, repr=False, compare=False)
    limit: float = CRITICAL_FOS_TAC
    max_misfit: float = 5.0
    progress: Progress = silent
    tell: Callable[[str], None] = field(default=lambda text: print(text, file=sys.stderr), repr=False, compare=False)

    method: ClassVar[str] = "observer"
    records: ClassVar[Schema] = (
        *_SCHEMA,
        Record("Watch", Watch, "learned time ideal near cells since fed sums gate restlessness provisional"),
    )

    def __post_init__(self) -> None:
        if not isinstance(self.network, Learned | None):
            raise InputError("an observer's network comes from Observer.load(path) or Observer().train(plant)")
        vars(self).update(check_settings(self), tell=check_function(self.tell, "tell"))

    def train(self, plant: Plant, *, steps: int = STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """This observer with a network for `plant`, trained on twins that are drawn as it goes."""
        school = _school(plant, steps, seed, device)
        with one_thread():
            return replace(self, network=school.trained(steps, partial(self.progress, "training the observer")))

    def tune(self, plant: Plant, log: Log, *, steps: int = TUNING_STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """This observer, drawn towards what the PINN makes of the plant's own log."""
        check_tunable(log)
        plant = self.network.match_pressure(plant) if self.network else plant
        school, learned = _school(plant, steps, seed, device), self._network_for(plant)
        hindsight = PINN(seed=seed, device=device, progress=self.progress).estimate(plant, log)
        with one_thread():
            return replace(self, network=tuned(learned, school, hindsight, steps, partial(self.progress, "tuning")))

    def save(self, path: StrPath) -> None:
        if self.network is None:
            raise InputError("this observer has no network of its own to save; train it first")
        _FILE.write(path, {"method": self.method, "network": self.network}, _SCHEMA)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        with _FILE.open(path, lambda _: _SCHEMA) as saved:
            Learned.module(saved["network"])
            return cls(saved["network"])

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Each row from the rows up to it. Only the ideal digester's start looks ahead, at the first day's feed."""
        problem, watch = self.begin(plant, log)
        with focused():
            followed = self.follower(plant, problem.model)(problem, watch, -math.inf)
            _, reports = collected(followed, problem, partial(self.progress, "observing"))
        statistics = {"status": "observed", "steps": len(reports), "outside": sum(bool(r.outside) for r in reports)}
        return causal_estimate(self.method, problem, reports, statistics, self.limit).checked(self.max_misfit)

    def start(self, plant: Plant, log: Log, *, late: str | timedelta = LATE) -> Run:
        """Go through a log of at least one row, and wait for more. A reading may come up to `late` after its time."""
        return Run.start(self, plant, log, late)

    def begin(self, plant: Plant, log: Log, pool: bool = True) -> tuple[Problem, Watch]:
        """The problem of a log, and the state before its first row. The prior is the training twins' spread."""
        problem = outline(plant, log, TRACKING_ROUGHNESS, FIRST_LOOK, pool=pool)
        problem = replace(problem, readings=problem.readings[problem.readings.sensor < len(plant.sensors)])
        watch, size = Watch.before(self._network_for(plant), plant, problem), len(problem.model.point_names)
        shift, std = watch.learned.scales.answers[:, :size]
        return replace(problem, prior=Gaussian(watch.ideal[:size] + shift, np.diag(std))), watch

    def follower(self, plant: Plant | None, model: Model) -> Follower:
        assert plant
        return Watcher(plant, model)

    def _network_for(self, plant: Plant) -> Learned:
        _check_plant(plant)
        network = self.network or self._cached(plant)
        network.require(plant)
        return network

    def _cached(self, plant: Plant) -> Learned:
        """Of several jobs that need the same one, one trains it and the others wait."""
        digest = hashlib.sha256(repr((_RECIPE, STEPS, essence(plant), pressure_bar(plant))).encode()).hexdigest()[:20]
        try:
            path = cache_folder() / f"observer-{digest}.npz"
            lock = FileLock(path.with_suffix(".lock")).acquire()
        except OSError as error:
            raise InputError(
                f"{error.filename}: cannot keep an observer: {error.strerror}; set ADM1OPT_CACHE"
            ) from error
        with lock:
            try:
                found = self.load(path)
            except InputError:
                self.tell(f"There is no observer for {plant.source} yet. Training one, to be kept as {path}")
                (found := self.train(plant, steps=STEPS)).save(path)
        assert found.network
        return found.network


def _school(plant: Plant, steps: int, seed: int, device: str) -> School:
    check_count(steps, "steps", 1)
    seed = check_count(seed, "seed")
    _check_plant(plant)
    check_device(device, torch.float32)
    return School(Teacher.of(plant), seed, device)


def _check_plant(plant: Plant) -> None:
    if not plant.sensors:
        raise InputError(f"{plant.source}: has no sensors for an observer to read")
    for name in (*plant.conditions, *(f"{name}.wander" for name, sensor in plant.sensors.items() if sensor.wander)):
        raise InputError(f"{plant.source}: the observer's twins have no {name}; remove it, or use another method")
