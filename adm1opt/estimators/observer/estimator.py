"""The pre-trained observer, as users set it up."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from filelock import FileLock

from adm1opt.archive import Archive, Record, Schema
from adm1opt.arguments import check_count, check_function
from adm1opt.digester.system import DigesterSystem, get_plant
from adm1opt.errors import InputError
from adm1opt.estimators.base import OnlineEstimator
from adm1opt.estimators.devices import check_device, single_threaded_torch
from adm1opt.estimators.observer.dataset import TrajectorySampler
from adm1opt.estimators.observer.features import Scales
from adm1opt.estimators.observer.inference import ObserverRunner, ObserverState
from adm1opt.estimators.observer.network import TrainedObserver, plant_fingerprint
from adm1opt.estimators.observer.training import ObserverTrainer, check_tunable, tuned
from adm1opt.estimators.pinn.estimator import PINN
from adm1opt.files import StrPath
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.system import System
from adm1opt.integrate.build_cache import cache_folder
from adm1opt.logs.log import Log
from adm1opt.online.protocol import StepIterator
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_bar

STEPS, TUNING_STEPS = 22_000, 300
_FILE = Archive("observer", 2)
_SCHEMA = (
    Record("Learned", TrainedObserver, "plant scales weights widening:inflation correlation provenance pressure"),
    Record("Scales", Scales, "coordinates floors flow reading features answers reading_range flow_range gas_range"),
)
_RECIPE = "1"  # of the training, for the cache


@dataclass(frozen=True)
class Observer(OnlineEstimator):
    """Estimates states and parameters causally, with a recurrent network that was trained on twins of the plant.

    Attributes:
        network: from `train`, `tune` or `load`. Without one, the plant's is taken from the cache, or trained for it.
        tell: gets a sentence when that happens.
        limit, max_misfit: as for `UKF`.
    """

    network: TrainedObserver | None = field(default=None, repr=False, compare=False)
    tell: Callable[[str], None] = field(default=lambda text: print(text, file=sys.stderr), repr=False, compare=False)

    method: ClassVar[str] = "observer"
    activity: ClassVar[str] = "observing"
    records: ClassVar[Schema] = (
        *_SCHEMA,
        Record(
            "Watch",
            ObserverState,
            "learned:network time ideal:nominal near:y_guess cells since fed sums gate restlessness:monitor "
            "provisional",
        ),
    )

    def __post_init__(self) -> None:
        if not isinstance(self.network, TrainedObserver | None):
            raise InputError("an observer's network comes from Observer.load(path) or Observer().train(plant)")
        check_function(self.tell, "tell")
        super().__post_init__()

    def train(self, plant: Plant, *, steps: int = STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """This observer with a network for `plant`, trained on twins that are drawn as it goes."""
        school = _school(plant, steps, seed, device)
        with single_threaded_torch():
            return replace(self, network=school.trained(steps, partial(self.progress, "training the observer")))

    def tune(self, plant: Plant, log: Log, *, steps: int = TUNING_STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """This observer, drawn towards what the PINN makes of the plant's own log."""
        check_tunable(log)
        plant = self.network.match_pressure(plant) if self.network else plant
        school, learned = _school(plant, steps, seed, device), self._network_for(plant)
        hindsight = PINN(seed=seed, device=device, progress=self.progress).estimate(plant, log)
        with single_threaded_torch():
            return replace(self, network=tuned(learned, school, hindsight, steps, partial(self.progress, "tuning")))

    def save(self, path: StrPath) -> None:
        if self.network is None:
            raise InputError("this observer has no network of its own to save; train it first")
        _FILE.write(path, {"method": self.method, "network": self.network}, _SCHEMA)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        with _FILE.open(path, lambda _: _SCHEMA) as saved:
            TrainedObserver.module(saved["network"])
            return cls(saved["network"])

    def initial_state(self, problem: Problem) -> tuple[Problem, ObserverState]:
        """The prior is the training twins' spread."""
        plant = get_plant(problem)
        problem = replace(problem, readings=problem.readings[problem.readings.sensor < len(plant.sensors)])
        watch, size = ObserverState.initial(self._network_for(plant), plant, problem), len(problem.model.point_names)
        shift, std = watch.network.scales.answers[:, :size]
        return replace(problem, prior=Gaussian(watch.nominal[:size] + shift, np.diag(std))), watch

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        assert isinstance(system, DigesterSystem)
        return ObserverRunner(system.plant, model)

    def _summarise(self, problem: Problem, last: ObserverState, reports: Sequence[StepReport]) -> dict[str, Any]:
        return {"status": "observed", "steps": len(reports), "outside": sum(bool(r.outside) for r in reports)}

    def _network_for(self, plant: Plant) -> TrainedObserver:
        _check_plant(plant)
        network = self.network or self._cached(plant)
        network.require(plant)
        return network

    def _cached(self, plant: Plant) -> TrainedObserver:
        """Of several jobs that need the same one, one trains it and the others wait."""
        digest = hashlib.sha256(
            repr((_RECIPE, STEPS, plant_fingerprint(plant), pressure_bar(plant))).encode()
        ).hexdigest()[:20]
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


def _school(plant: Plant, steps: int, seed: int, device: str) -> ObserverTrainer:
    check_count(steps, "steps", 1)
    seed = check_count(seed, "seed")
    _check_plant(plant)
    check_device(device, "device", torch.float32)
    return ObserverTrainer(TrajectorySampler.of(plant), seed, device)


def _check_plant(plant: Plant) -> None:
    if not plant.sensors:
        raise InputError(f"{plant.source}: has no sensors for an observer to read")
    for name in (*plant.conditions, *(f"{name}.wander" for name, sensor in plant.sensors.items() if sensor.wander)):
        raise InputError(f"{plant.source}: the observer's twins have no {name}; remove it, or use another method")
