"""The observer as users see it: its settings, its training, its file and its cache."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from filelock import FileLock

from adm1opt.archive import Archive, Record, Schema
from adm1opt.arguments import check_count, check_function, check_type, setting
from adm1opt.digester.migration import is_released_layout
from adm1opt.digester.setup import LEAD, build_problem
from adm1opt.digester.system import DigesterSystem, get_plant
from adm1opt.digester.unknowns import ModelBuilder, build_estimation_model, build_plain_model
from adm1opt.errors import InputError
from adm1opt.estimators.base import OnlineEstimator
from adm1opt.estimators.devices import check_device, single_threaded_torch
from adm1opt.estimators.observer.dataset import TrajectorySampler
from adm1opt.estimators.observer.features import Scales
from adm1opt.estimators.observer.inference import ObserverRunner, ObserverState
from adm1opt.estimators.observer.network import TrainedObserver, plant_fingerprint
from adm1opt.estimators.observer.training import ObserverTrainer, check_tunable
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

STEPS = 22_000
TUNING_STEPS = 300
_RECIPE = "2"  # The version of the training. It is part of the cache's key.
_FILE = Archive("observer", 2)
_SCHEMA = (
    Record(
        "Learned",
        TrainedObserver,
        "plant:fingerprint scales weights widening:inflation correlation provenance pressure names",
    ),
    Record(
        "Scales",
        Scales,
        "coordinates floors flow reading features:inputs answers:labels reading_range flow_range gas_range",
    ),
)


def _check_network(network: Any, name: str) -> TrainedObserver:
    if not isinstance(network, TrainedObserver):
        raise InputError(f"an observer's {name} comes from Observer.load(path) or Observer().train(plant)")
    return network


def _print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


@dataclass(frozen=True)
class Observer(OnlineEstimator):
    """Estimates states and parameters causally, with a recurrent network that was trained on twins of the plant.

    It needs no initialiser, so it starts at once and no step is slow. It works only for plants, and it takes no prior.
    The design is our own: see `docs/observer.md`.

    Attributes:
        network: the trained network, which `train`, `tune` and `load` set. Without one, the plant's is taken from the
            cache folder. If there is none either, one is trained and kept there.
        tell: a function that is given a sentence before such a training. By default it prints to standard error.
        limit, max_misfit, progress: as for every `Estimator`.

    Raises:
        InputError: if a setting is out of its range, or an `initialiser` is given.

    Example:
        >>> observer = ao.Observer(max_misfit=99).train(plant, steps=3)  # Leave both numbers out for a real one.
        >>> observer.estimate(plant, log).statistics["status"]
        'observed'
        >>> observer.save("observer.npz")
        >>> ao.Observer.load("observer.npz").network.provenance["steps"]
        3
    """

    network: TrainedObserver | None = setting(None, _check_network, hidden=True)
    tell: Callable[[str], None] = setting(_print_to_stderr, check_function, hidden=True)

    method: ClassVar[str] = "observer"
    activity: ClassVar[str] = "observing"
    records: ClassVar[Schema] = (
        *_SCHEMA,
        Record(
            "Observing",
            ObserverState,
            "network time nominal y_guess cells interval_start amounts sums suspect misfit provisional",
        ),
        Record(
            "Watch",
            lambda gate, restlessness, **rest: ObserverState(
                suspect=gate.in_a_row > 0, misfit=restlessness.misfit, **rest
            ),
            "learned:network time ideal:nominal near:y_guess cells since:interval_start fed:amounts sums gate "
            "restlessness provisional",
        ),
    )

    def __post_init__(self) -> None:
        if self.initialiser is not None:
            raise InputError("the observer takes no initialiser, since its prior is the spread of its training twins")
        super().__post_init__()

    def train(self, plant: Plant, *, steps: int = STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """Train a network on twins of a plant, which are drawn as it goes.

        Args:
            plant: the plant. Its `usual` flows set the range of the loads.
            steps: the number of gradient steps. The default takes about twenty minutes.
            seed: draws the twins and the first weights. On one machine, it gives the same network each time.
            device: torch's, such as "cuda".

        Returns:
            This observer with the new network.

        Raises:
            InputError: if an argument is wrong, or the plant has no sensors or a logged condition.
            SolverError: if every twin sours, or the training diverges.
        """
        trainer = _make_trainer(plant, steps, seed, device)
        with single_threaded_torch():
            return replace(self, network=trainer.train(steps, partial(self.progress, "training the observer")))

    def tune(self, plant: Plant, log: Log, *, steps: int = TUNING_STEPS, seed: int = 0, device: str = "cpu") -> Self:
        """Train the network further on the PINN's fit of the plant's own log. This needs no truth.

        Args:
            plant: the plant that the network was trained for.
            log: a week or more of its log, from `plant.read_log`.
            steps, seed, device: as for `train`. The default takes under a minute.

        Returns:
            This observer with the tuned network.

        Raises:
            InputError: as for `train`, or if the log is too short or the network is for another plant.
            SolverError: if the PINN cannot fit the log.
        """
        check_tunable(check_type(log, "log, which plant.read_log gives,", Log))
        plant = self.network.match_pressure(plant) if self.network else plant
        trainer = _make_trainer(plant, steps, seed, device, self.build_model)
        network = self._get_network(plant, trainer.sampler.model)
        problem = build_problem(plant, log, build_model=self.build_model)
        fit = PINN(seed=seed, device=device, progress=self.progress).solve(problem)
        with single_threaded_torch():
            return replace(self, network=trainer.tune(network, log, fit, steps, partial(self.progress, "tuning")))

    def save(self, path: StrPath) -> None:
        """Write the network to a file. The other settings are not saved.

        Args:
            path: the file, by convention with the ending ".npz".

        Raises:
            InputError: if this observer has no network, or the file cannot be written.
        """
        if self.network is None:
            raise InputError("this observer has no network of its own to save; train it first")
        _FILE.write(path, {"method": self.method, "network": self.network}, _SCHEMA)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a network from a file. This runs no code from it.

        Args:
            path: a file from `save`, or from `adm1opt train`.

        Returns:
            An observer with that network, and with the default settings.

        Raises:
            InputError: if the file cannot be read, is damaged, or is of a newer format.
        """
        with _FILE.open(path, lambda _: _SCHEMA) as saved:
            TrainedObserver.build_module(saved["network"])  # If this fails, the file is reported as damaged.
            return cls(saved["network"])

    def initialise(self, problem: Problem) -> Problem:
        if not isinstance(check_type(problem, "problem", Problem).system, DigesterSystem) or problem.start != -LEAD:
            raise InputError(
                "the observer needs a plant's problem from its first row on, as its setup(plant, log) gives; "
                "for any other problem, use UKF or MHE"
            )
        return problem  # Its training stands in for a prior.

    def initial_state(self, problem: Problem) -> tuple[Problem, ObserverState]:
        """Return a plant's problem with the spread of the training twins as its prior, and the state at its start."""
        plant = get_plant(problem)
        point = problem.model.layout.point
        # Readings beyond those of the sensors stand for the plant file's [prior].
        problem = problem.replace(readings=problem.readings[problem.readings.sensor < len(plant.sensors)])
        state = ObserverState.initial(self._get_network(plant, problem.model), plant, problem)
        shift, std = state.network.scales.labels[:, point]
        return problem.replace(prior=Gaussian(state.nominal[point] + shift, np.diag(std)), mixture=None), state

    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        assert isinstance(system, DigesterSystem)
        return ObserverRunner(system.plant, model)

    def _summarise(self, problem: Problem, last: ObserverState, reports: Sequence[StepReport]) -> dict[str, Any]:
        return {"status": "observed", "steps": len(reports), "outside": sum(bool(r.outside) for r in reports)}

    @property
    def build_model(self) -> ModelBuilder:
        """What builds the model in whose terms the network was trained."""
        return build_plain_model if self.network and is_released_layout(self.network.names) else build_estimation_model

    def _get_network(self, plant: Plant, model: Model) -> TrainedObserver:
        """Return this observer's network or else the cached one, after checking that it suits a plant and its model."""
        _check_supported(plant)
        network = self.network or self._load_or_train(plant).network
        assert network
        network.check_plant(plant)
        network.check_model(plant, model)
        return network

    def _load_or_train(self, plant: Plant) -> Self:
        """Return a plant's observer from the cache. Of several jobs that miss it, one trains it and the others wait."""
        key = repr((_RECIPE, STEPS, plant_fingerprint(plant), pressure_bar(plant)))
        try:
            path = cache_folder() / f"observer-{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"
            lock = FileLock(path.with_suffix(".lock")).acquire()
        except OSError as error:
            raise InputError(
                f"{error.filename}: cannot keep an observer: {error.strerror}; set ADM1OPT_CACHE"
            ) from error
        with lock:
            try:
                return self.load(path)
            except InputError:
                self.tell(f"There is no observer for {plant.source} yet. Training one, to be kept as {path}")
            trained = self.train(plant, steps=STEPS)
            trained.save(path)
            return trained


def _make_trainer(
    plant: Plant, steps: int, seed: int, device: str, build_model: ModelBuilder = build_estimation_model
) -> ObserverTrainer:
    """Check the arguments of `train` or `tune`, and make their trainer."""
    check_count(steps, "steps", 1)
    seed = check_count(seed, "seed")
    _check_supported(check_type(plant, "plant", Plant))
    check_device(device, "device", torch.float32)
    return ObserverTrainer(TrajectorySampler.from_plant(plant, build_model), seed, device)


def _check_supported(plant: Plant) -> None:
    """Raise `InputError` for a plant that the training twins cannot stand for."""
    plant.get_only_tank("the observer")
    if not plant.sensors:
        raise InputError(f"{plant.source}: has no sensors for an observer to read")
    if extras := list(plant.conditions):
        raise InputError(f"{plant.source}: the observer's twins have no {extras[0]}; remove it, or use another method")
