"""Training an observer on twins that are drawn as it goes."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from adm1opt.arrays import Array
from adm1opt.digester.system import get_log
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.observer.dataset import TrajectoryBatch, TrajectorySampler
from adm1opt.estimators.observer.features import Features, Scales
from adm1opt.estimators.observer.inference import ObserverRunner, ObserverState
from adm1opt.estimators.observer.network import Recurrent, TrainedObserver, plant_fingerprint
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.plant.pressure import pressure_bar
from adm1opt.times import days_since
from adm1opt.twins.split import Split

_OPENING = 24  # lessons that are drawn first, and split into training and validation series
_KEPT, _USES = 128, 4  # lessons in memory, and how many are gone through for each new one
_AHEAD = 2
_LONG = 8  # every so many lessons, a long one
_RATE = 4.5e-3
_CAUTION = 1.15  # on the standard deviations, since no plant's past is quite one of the drawn ones


class TrainingBatch(NamedTuple):
    """The network's inputs, and the answers that it should give."""

    shown: Array
    answers: Array


@dataclass(frozen=True)
class ObserverTrainer:
    """Lessons for one plant, from one seed."""

    teacher: TrajectorySampler
    seed: int
    device: str

    def trained(self, steps: int, advance: Callable[[float], None]) -> TrainedObserver:
        model, rng = self.teacher.model, np.random.default_rng([self.seed, 0])
        training, validation = self.opening(min(_OPENING, 2 + steps // 20))
        scales = Scales.of(model, self.teacher.as_logged(training.ticks, rng), training.truth)
        torch.default_generator.manual_seed(self.seed)
        module = Recurrent(scales.features.shape[1], scales.answers.shape[1]).to(self.device)
        descend(module, self.batches(scales, training), steps, _RATE, advance)
        provenance = {"adm1opt": version("adm1opt"), "torch": str(torch.__version__), "steps": steps, "seed": self.seed}
        calibration = self._calibrated(module, scales, validation, rng)
        plant = self.teacher.plant
        return TrainedObserver(
            plant_fingerprint(plant), scales, weights_of(module), *calibration, provenance, pressure_bar(plant)
        )

    def opening(self, lessons: int) -> tuple[TrajectoryBatch, TrajectoryBatch]:
        """Training and validation series."""
        ticks, truth, modes = zip(*(self._lesson(i) for i in range(lessons)), strict=True)
        every = TrajectoryBatch(
            Features(*map(np.concatenate, zip(*ticks, strict=True))), np.concatenate(truth), np.concatenate(modes)
        )
        common = {str(i): mode for i, mode in enumerate(every.modes) if np.sum(every.modes == mode) > 1}
        split = Split.of(common, validation=0.4, test=0, seed=self.seed)
        return every.of_series(np.array(split.train, int)), every.of_series(np.array(split.validation, int))

    def batches(self, scales: Scales, first: TrajectoryBatch) -> Iterator[TrainingBatch]:
        """Without end. The next are made on another thread meanwhile, which does not change them."""
        rng = np.random.default_rng([self.seed, 3])

        def prepared(lesson: TrajectoryBatch) -> tuple[Features, Array]:
            answers = scales.answer_for(lesson.truth, lesson.ticks.ideal).astype(np.float16)
            return lesson.ticks._replace(ideal=lesson.ticks.ideal[..., : scales.coordinates].copy()), answers

        parts = np.array_split(rng.permutation(len(first.truth)), len(first.truth) // 32 + 1)
        kept = deque((prepared(first.of_series(part)) for part in parts), _KEPT)

        def after_lesson(number: int) -> list[TrainingBatch]:
            kept.append(prepared(self._lesson(number)))
            chosen = (kept[i] for i in rng.integers(len(kept), size=_USES))
            whole = [(scales.shown(self.teacher.as_logged(ticks, rng)), answers) for ticks, answers in chosen]
            # In a given time, more steps on fewer series each teach more.
            return [
                TrainingBatch(shown[i::2], answers[i::2])
                for i in range(2)
                for shown, answers in whole
                if i < len(shown)
            ]

        with ThreadPoolExecutor(1) as pool:
            coming = deque(pool.submit(after_lesson, _OPENING + i) for i in range(_AHEAD))
            for number in itertools.count(_OPENING + _AHEAD):
                coming.append(pool.submit(after_lesson, number))
                yield from coming.popleft().result()

    def _lesson(self, number: int) -> TrajectoryBatch:
        with np.errstate(all="ignore"):
            rng = np.random.default_rng([self.seed, 1, number])
            return self.teacher.lesson(rng, long=number > _OPENING and number % _LONG == 0)

    def _calibrated(
        self, module: Recurrent, scales: Scales, held: TrajectoryBatch, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Factors that make 2σ cover what it should, and the point's correlations."""
        with torch.no_grad():
            shown = torch.tensor(scales.shown(self.teacher.as_logged(held.ticks, rng)), device=self.device)
            mean, scale = (own.cpu().numpy() for own in module(shown)[:2])
        errors = np.concatenate((scales.answer_for(held.truth, held.ticks.ideal) - mean) / np.exp(scale))
        if not np.isfinite(errors).all():
            raise SolverError(f"{self.teacher.plant.source}: the observer's training diverged")
        points = errors[:, : len(self.teacher.model.point_names)].clip(-6, 6) + 1e-6 * rng.normal(size=(len(errors), 1))
        return _CAUTION * np.quantile(np.abs(errors), 2 * ndtr(2) - 1, axis=0) / 2, np.corrcoef(points.T)


def descend(
    module: Recurrent, batches: Iterator[TrainingBatch], steps: int, rate: float, advance: Callable[[float], None]
) -> None:
    """Muon for the hidden matrices and Adam for the rest, at a rate that falls to nothing."""
    hidden = [own for name, own in module.named_parameters() if own.ndim == 2 and not name.startswith("last")]
    others = [own for own in module.parameters() if all(own is not matrix for matrix in hidden)]
    optimisers = (
        torch.optim.Muon(hidden, rate, weight_decay=0.02, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, rate, fused=True),
    )
    for step, batch in zip(range(steps), batches, strict=False):
        rows = slice(step % 3, None, 3)  # neighbouring ticks teach much the same
        shown, answers = (hidden[0].new_tensor(own) for own in (batch.shown, batch.answers[:, rows]))
        module.zero_grad()
        mean, scale, _ = module(shown, rows=rows)
        _loss(mean, scale, answers).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 50, 1, 1.4 * (1 - step / steps))
            optimiser.step()
        advance((step + 1) / steps)


def _loss(mean: Tensor, scale: Tensor, answers: Tensor) -> Tensor:
    """A heavy-tailed likelihood, weighed by the root of its scale so that what is easy does not take over.

    That weighing is after Seitzer et al. 2022. An answer that is NaN does not count, and each series counts alike.
    """
    surprise = scale + 3 * torch.log1p(((answers.nan_to_num(0, 0, 0) - mean) * torch.exp(-scale)) ** 2 / 5)
    known = answers.isfinite().float()
    return (surprise * torch.exp(scale.detach() / 2) * known / known.mean((1, 2), keepdim=True)).mean()


def weights_of(module: Recurrent) -> dict[str, Array]:
    return {name: own.cpu().numpy().copy() for name, own in module.state_dict().items()}


# Tuning an observer on a plant's own log, without any truth.

_FEWEST_DAYS = 7
_STARTS = 12  # cold starts that are tried within the log
_MOST_TICKS = 120
_OWN = 12  # series from the log in each batch, beside a lesson's
_TUNING_RATE = 3e-4


def check_tunable(log: Log) -> None:
    if log.days[-1] < _FEWEST_DAYS:
        raise InputError(f"{log.source}: has {log.days[-1]:.1f} days, and tuning needs {_FEWEST_DAYS} or more")


def tuned(
    learned: TrainedObserver, school: ObserverTrainer, hindsight: Estimate, steps: int, advance: Callable[[float], None]
) -> TrainedObserver:
    """Teach the observer what a whole-record fit makes of the log, from cold starts all along it.

    Each answer is drawn from that fit's bands, so the observer does not grow surer than the fit is. Every batch also
    has a lesson on twins, which anchors it to what it knew.
    """
    log, rng = get_log(hindsight.problem), np.random.default_rng([school.seed, 2])
    assert log
    starts = np.unique(np.searchsorted(log.days, np.linspace(0, log.days[-1] - _FEWEST_DAYS / 2, _STARTS)))
    series = [_series(learned, school, hindsight, int(row)) for row in starts]

    def mixed(lessons: Iterator[TrainingBatch]) -> Iterator[TrainingBatch]:
        for lesson in lessons:
            shown, answers = (np.zeros((_OWN, *own.shape[1:]), np.float32) for own in lesson)
            answers[:] = np.nan
            for i in range(_OWN):
                ticks, mean, std = series[rng.integers(len(series))]
                drawn = mean + std * rng.normal(size=mean.shape[1])
                shown[i, : len(mean)] = learned.scales.shown(ticks)
                answers[i, : len(mean)] = learned.scales.answer_for(drawn, ticks.ideal)
            yield TrainingBatch(np.concatenate([lesson.shown, shown]), np.concatenate([lesson.answers, answers]))

    module = learned.module().to(school.device)
    descend(module, mixed(school.batches(learned.scales, school.opening(2)[0])), steps, _TUNING_RATE, advance)
    history = (*learned.provenance.get("tuned", ()), f"{steps} steps on {log.times[0]} to {log.times[-1]}")
    return replace(learned, weights=weights_of(module), provenance={**learned.provenance, "tuned": history})


def _series(
    learned: TrainedObserver, school: ObserverTrainer, hindsight: Estimate, row: int
) -> tuple[Features, Array, Array]:
    """The whole ticks of a cold start at a row of the log, and the fit's pictures and their spread at each."""
    plant, model, whole = school.teacher.plant, school.teacher.model, hindsight.problem
    whole_log = get_log(whole)
    assert whole_log
    log = whole_log.between(start=whole_log.times[row])
    problem = Problem(model, whole.prior, log.feed, log.readings, whole.start, log.days, trusted=True)
    ticks, ends = [], []
    for watch, _, so_far in ObserverRunner(plant, model).steps(problem, ObserverState.initial(learned, plant, problem)):
        if watch.since == watch.time:
            ticks.append(so_far)
            ends.append(watch.time + days_since(whole_log.times[0], log.times[0]))
        if len(ticks) == _MOST_TICKS:
            break
    k = np.searchsorted(whole.grid, np.subtract(ends, 1e-9)).clip(1, len(whole.grid) - 1)
    outputs = hindsight.trajectory.outputs[k - 1]
    mean = np.hstack([hindsight.trajectory.points[k], np.log(outputs, out=outputs, where=model.positive_outputs)])
    variances = np.diagonal(hindsight.uncertainty.points[k], axis1=1, axis2=2).clip(min=0)
    return (
        Features(*map(np.array, zip(*ticks, strict=True))),
        mean,
        np.hstack([np.sqrt(variances), hindsight.uncertainty.outputs[k - 1]]),
    )
