"""Training an observer on twins that are drawn as it goes, and tuning it on a plant's own log.

The recipe and its constants are heuristics of our own.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import ndtr
from torch import Tensor

from adm1opt.arrays import Array, Float
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.observer.dataset import TrajectoryBatch, TrajectorySampler
from adm1opt.estimators.observer.features import Features, Scales, Targets
from adm1opt.estimators.observer.inference import ObserverRunner, ObserverState
from adm1opt.estimators.observer.network import Labels, ObserverNetwork, TrainedObserver, plant_fingerprint
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.layout import apply_log
from adm1opt.inference.problem import Problem
from adm1opt.inference.records import list_axis_names
from adm1opt.logs.log import Log
from adm1opt.plant.pressure import pressure_bar
from adm1opt.times import days_since
from adm1opt.twins.split import Split

_Advance = Callable[[float], None]  # It is given the share of the steps that are done.

_FIRST_DRAWS = 24  # So many batches of twins are drawn first, and split into training and validation series.
_LONG_EVERY = 8  # Of the later batches, one in so many is long.
_BUFFER = 128  # The batches that are kept in memory.
_REPLAYS = 4  # So many of those are trained on for each new one.
_PREFETCH = 2  # The draws that are made ahead.
_LEARNING_RATE = 4.5e-3
_WARM_UP_STEPS = 50
_EXTRA_INFLATION = 1.15  # A factor on the standard deviations, since no plant's past is quite one of the drawn ones.

_TUNING_RATE = 3e-4
_MIN_TUNING_DAYS = 7
_COLD_STARTS = 12  # The rows of the log from which a series begins.
_MAX_LOG_INTERVALS = 120  # The length of such a series.
_LOG_SERIES = 12  # So many of them join the twins in each step.


class _Minibatch(NamedTuple):
    """The data of one training step. A label that is not finite does not count."""

    inputs: Float[Array, "series intervals inputs"]
    labels: Float[Array, "series intervals targets"]


@dataclass(frozen=True)
class ObserverTrainer:
    """Trains or tunes networks for one plant. On one machine, the same seed gives the same weights."""

    sampler: TrajectorySampler
    seed: int
    device: str

    def train(self, steps: int, advance: _Advance) -> TrainedObserver:
        """Train a new network, and calibrate its bands. Raise `SolverError` if the training diverges."""
        plant = self.sampler.plant
        model = self.sampler.model
        rng = np.random.default_rng([self.seed, 0])
        training, validation = self.draw_split(min(_FIRST_DRAWS, 2 + steps // 20))
        scales = Scales.from_series(model, self.sampler.draw_readings(training.features, rng), training.truth)
        torch.default_generator.manual_seed(self.seed)
        module = ObserverNetwork(scales).to(self.device)
        _optimise(module, self._iterate_minibatches(scales, training), steps, _LEARNING_RATE, advance)
        return TrainedObserver(
            plant_fingerprint(plant),
            scales,
            module.copy_weights(),
            *self._calibrate(module, scales, validation, rng),
            {"adm1opt": version("adm1opt"), "torch": str(torch.__version__), "steps": steps, "seed": self.seed},
            pressure_bar(plant),
            list_axis_names(model),
        )

    def tune(self, network: TrainedObserver, log: Log, fit: Estimate, steps: int, advance: _Advance) -> TrainedObserver:
        """Train a network further on a whole-record `fit` of a log, from cold starts all along that log.

        The labels are drawn from the fit's bands, so the observer does not grow surer than the fit is. Every step also
        has twins, so that it does not forget them.
        """
        rng = np.random.default_rng([self.seed, 2])
        starts = np.unique(np.searchsorted(log.days, np.linspace(0, log.days[-1] - _MIN_TUNING_DAYS / 2, _COLD_STARTS)))
        series = [self._make_log_series(network, log, fit, row) for row in starts]

        def add_log_series(twins: _Minibatch) -> _Minibatch:
            padding = ((0, _LOG_SERIES), (0, 0), (0, 0))
            inputs = np.pad(twins.inputs, padding)
            labels = np.pad(twins.labels.astype(np.float32), padding, constant_values=np.nan)
            for i in range(-_LOG_SERIES, 0):
                features, mean, std = series[rng.integers(len(series))]
                drawn = mean + std * rng.normal(size=mean.shape[1])
                inputs[i, : len(mean)] = network.scales.to_inputs(features)
                labels[i, : len(mean)] = network.scales.to_labels(drawn, features.nominal)
            return _Minibatch(inputs, labels)

        module = network.build_module().to(self.device)
        training, _ = self.draw_split(2)
        minibatches = map(add_log_series, self._iterate_minibatches(network.scales, training))
        _optimise(module, minibatches, steps, _TUNING_RATE, advance)
        history = (*network.provenance.get("tuned", ()), f"{steps} steps on {log.times[0]} to {log.times[-1]}")
        return replace(network, weights=module.copy_weights(), provenance={**network.provenance, "tuned": history})

    def draw_split(self, batches: int) -> tuple[TrajectoryBatch, TrajectoryBatch]:
        """Draw the first batches, and split their series into training and validation ones, stratified by mode."""
        features, truth, modes = zip(*map(self._draw_batch, range(batches)), strict=True)
        joined = TrajectoryBatch(
            Features(*map(np.concatenate, zip(*features, strict=True))), np.concatenate(truth), np.concatenate(modes)
        )
        splittable = {str(i): mode for i, mode in enumerate(joined.modes) if np.sum(joined.modes == mode) > 1}
        split = Split.of(splittable, validation=0.4, test=0, seed=self.seed)
        return joined.select(np.array(split.train, int)), joined.select(np.array(split.validation, int))

    def _draw_batch(self, number: int) -> TrajectoryBatch:
        rng = np.random.default_rng([self.seed, 1, number])
        with np.errstate(all="ignore"):
            return self.sampler.draw_batch(rng, long=number > _FIRST_DRAWS and number % _LONG_EVERY == 0)

    def _iterate_minibatches(self, scales: Scales, first: TrajectoryBatch) -> Iterator[_Minibatch]:
        """Yield minibatches without end, from a replay buffer that begins with the `first` series.

        One other thread makes them ahead and in order, so they do not depend on its timing.
        """
        rng = np.random.default_rng([self.seed, 3])

        def compress(batch: TrajectoryBatch) -> tuple[Features, Targets]:
            """Keep only what training needs, with the labels in half precision."""
            nominal = batch.features.nominal
            with np.errstate(over="ignore"):  # A label that overflows is infinite, and does not count.
                labels = scales.to_labels(batch.truth, nominal).astype(np.float16)
            return batch.features._replace(nominal=nominal[..., : scales.coordinates].copy()), labels

        parts = np.array_split(rng.permutation(len(first.truth)), len(first.truth) // 32 + 1)  # As large as a batch.
        buffer = deque((compress(first.select(part)) for part in parts), _BUFFER)

        def draw_and_replay(number: int) -> list[_Minibatch]:
            buffer.append(compress(self._draw_batch(number)))
            chosen = (buffer[i] for i in rng.integers(len(buffer), size=_REPLAYS))
            noisy = [(scales.to_inputs(self.sampler.draw_readings(exact, rng)), labels) for exact, labels in chosen]
            # Each is halved, because in a given time more steps on fewer series train better.
            return [
                _Minibatch(inputs[i::2], labels[i::2]) for i in (0, 1) for inputs, labels in noisy if i < len(inputs)
            ]

        with ThreadPoolExecutor(1) as pool:
            jobs = (pool.submit(draw_and_replay, number) for number in itertools.count(_FIRST_DRAWS))
            pending = deque(itertools.islice(jobs, _PREFETCH))
            for job in jobs:
                pending.append(job)
                yield from pending.popleft().result()

    def _calibrate(
        self, module: ObserverNetwork, scales: Scales, validation: TrajectoryBatch, rng: Generator
    ) -> tuple[Float[Array, "targets"], Float[Array, "point point"]]:
        """Return the factors on the scales that make 2σ cover 95%, and the correlations of the point's errors."""
        inputs = scales.to_inputs(self.sampler.draw_readings(validation.features, rng))
        with torch.no_grad():
            mean, log_scale, _ = module(torch.tensor(inputs, device=self.device))
        labels = scales.to_labels(validation.truth, validation.features.nominal)
        errors = np.concatenate((labels - mean.cpu().numpy()) / np.exp(log_scale.cpu().numpy()))
        if not np.isfinite(errors).all():
            raise SolverError(f"{self.sampler.plant.source}: the observer's training diverged")
        inflation = _EXTRA_INFLATION * np.quantile(np.abs(errors), 2 * ndtr(2) - 1, axis=0) / 2
        # Clipping limits the weight of outliers, and the jitter gives a constant entry a correlation.
        points = errors[:, self.sampler.model.layout.point].clip(-6, 6) + 1e-6 * rng.normal(size=(len(errors), 1))
        return inflation, np.corrcoef(points.T)

    def _make_log_series(
        self, network: TrainedObserver, log: Log, fit: Estimate, row: int
    ) -> tuple[Features, Targets, Targets]:
        """Start the observer at a row of the log.

        Returns:
            The features of each whole interval, and the fit's targets and their standard deviations at its end.
        """
        plant = self.sampler.plant
        model = self.sampler.model
        rest = log.between(start=log.times[row])
        problem = Problem(
            model, fit.problem.prior, rest.feed, rest.readings, fit.problem.start, rest.days, trusted=True
        )
        results = ObserverRunner(plant, model).run(problem, ObserverState.initial(network, plant, problem))
        whole = ((state.time, features) for state, _, features in results if state.interval_start == state.time)
        ends, intervals = zip(*itertools.islice(whole, _MAX_LOG_INTERVALS), strict=True)

        days = np.add(ends, days_since(log.times[0], rest.times[0]))
        k = np.searchsorted(fit.problem.grid, days - 1e-9).clip(1, len(fit.problem.grid) - 1)
        mean = np.hstack([fit.trajectory.points[k], apply_log(fit.trajectory.outputs[k - 1], model.positive_outputs)])
        variances = np.diagonal(fit.uncertainty.points[k], axis1=1, axis2=2).clip(min=0)
        std = np.hstack([np.sqrt(variances), fit.uncertainty.outputs[k - 1]])
        return Features(*map(np.array, zip(*intervals, strict=True))), mean, std


def check_tunable(log: Log) -> None:
    """Raise `InputError` if a log is too short to tune an observer on."""
    if log.days[-1] < _MIN_TUNING_DAYS:
        raise InputError(f"{log.source}: has {log.days[-1]:.1f} days, and tuning needs {_MIN_TUNING_DAYS} or more")


def _optimise(
    module: ObserverNetwork, minibatches: Iterator[_Minibatch], steps: int, rate: float, advance: _Advance
) -> None:
    """Train a module in place, at a learning rate that warms up, holds, and then falls to zero.

    The hidden matrices are trained by Muon (Jordan et al. 2024, Muon: an optimizer for hidden layers in neural
    networks), and the rest by Adam (Kingma and Ba 2015, ICLR).
    """
    hidden = [tensor for tensor in module.parameters() if tensor.ndim == 2 and tensor is not module.last.weight]
    others = [tensor for tensor in module.parameters() if tensor.ndim != 2 or tensor is module.last.weight]
    optimisers = (
        torch.optim.Muon(hidden, rate, weight_decay=0.02, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, rate, fused=True),
    )
    for step, (inputs, labels) in enumerate(itertools.islice(minibatches, steps)):
        rows = slice(step % 3, None, 3)  # Neighbouring intervals give much the same gradient.
        module.zero_grad()
        mean, log_scale, _ = module(hidden[0].new_tensor(inputs), rows=rows)
        _loss(mean, log_scale, mean.new_tensor(labels[:, rows])).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / _WARM_UP_STEPS, 1, 1.4 * (1 - step / steps))
            optimiser.step()
        advance((step + 1) / steps)


def _loss(mean: Labels, log_scale: Labels, labels: Labels) -> Float[Tensor, ""]:
    """Return the negative log likelihood of Student's t with five degrees of freedom. Each series counts alike.

    Each term is weighted by the root of its scale, so that the easy labels do not take over (Seitzer et al. 2022, On
    the pitfalls of heteroscedastic uncertainty estimation with probabilistic neural networks, ICLR).
    """
    terms = log_scale + 3 * torch.log1p(((labels.nan_to_num(0, 0, 0) - mean) * torch.exp(-log_scale)) ** 2 / 5)
    known = labels.isfinite().float()
    return (terms * torch.exp(log_scale.detach() / 2) * known / known.mean((1, 2), keepdim=True)).mean()
