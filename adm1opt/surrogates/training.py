"""Training a network from time and constant feed rates to what the digester then does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import qmc

from adm1opt.adm1da.conservation import ConservationBalance, compute_balances, evaluate_tank
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array
from adm1opt.dae.perceptron import Layer, Perceptron, marquardt_step
from adm1opt.dae.terms import count_weights
from adm1opt.embedding.inputs import Range
from adm1opt.embedding.snapshot import MEAN, PEAK, Snapshot, checked_days
from adm1opt.errors import InputError, check_names
from adm1opt.estimators.collocation.bounds import check_bounds
from adm1opt.runtime import Progress

_ALWAYS = ("Q_ch4", MEAN, "FOS_TAC", PEAK, "pH")
AIM = 0.02  # for 95% of the errors: a share of the output, or of its least size here
_ABSOLUTE = {"FOS_TAC": 1.0, PEAK: 1.0, "pH": 1.0}
_ACCOUNT = ("held", "drained")  # of COD. They are learned only so that the balance can be held
_PLANS, _UNSEEN, _TIMES, _CHUNK = 4096, 512, 24, 512
_CROWDING = 1.5  # times are this power of even ones
_ROWS = 3  # residuals in a step, for each weight
_PHYSICS = 0.1  # the share of those that is the COD balance
_SPAN = 0.01  # the share of the days over which a balance is drawn
_MARGIN = 0.03  # plans reach beyond the ranges, since optima lie on their edges
_GOOD_ENOUGH, _PASSABLE, _LOOK_EVERY = 0.15, 0.5, 20  # shares of the aims, and steps
_FORGIVING = 0.35
_MOST_WEIGHTS = 4000  # a step takes their cube
# Hidden layers and steps. The second is for ranges within which the digester may tip over.
_RECIPES = (((24, 24), 100), ((20, 20, 20), 640))


class Examples(NamedTuple):
    """Rows of inputs (day, then rates) and of outputs."""

    x: Array
    y: Array


class Term(NamedTuple):
    """Residuals of a network's outputs at one or more sets of `inputs`, with their slopes by each set's outputs."""

    inputs: list[Array]
    residuals: Callable[..., tuple[Array, list[Array]]]


@dataclass(frozen=True, eq=False)
class SurrogateTrainer:
    """What a surrogate is to learn.

    Attributes:
        ranges: of `t`, and then of each feed.
    """

    now: Snapshot
    ranges: Mapping[str, Range]
    outputs: Sequence[str]
    seed: int

    @classmethod
    def of(
        cls, now: Snapshot, days: float, ranges: Mapping[str, tuple[float, float]], outputs: Sequence[str], seed: int
    ) -> Self:
        """From what a user asks for."""
        outputs = [*dict.fromkeys([*_ALWAYS, *([outputs] if isinstance(outputs, str) else outputs)])]
        check_names(ranges, now.feed, "feed")
        check_names(outputs, [*now.model.integrator.output_names, *_ALWAYS], "output")
        if "t" in now.feed:
            raise InputError(f"{now.plant.source}: a feed named t would be taken for the time; rename it")
        if not (checked_days(days, "days") and isinstance(seed, int) and seed >= 0):
            raise InputError("days should be above 0, and seed a whole number from 0 on")
        every, given = {"t": Range(0.0, float(days))}, check_bounds(ranges)
        for name, usual in now.feed.items():
            low, high = given.get(name, (usual / 2, 2 * usual))
            if low is None or high is None or low < 0:
                raise InputError(f"the range of {name} should be two rates from 0 on")
            every[name] = Range(low, high, usual if low <= usual <= high else None)
        return cls(now, every, outputs, seed)

    @cached_property
    def centre(self) -> Array:
        return np.array([(own.low + own.high) / 2 for own in self.ranges.values()])

    @cached_property
    def radius(self) -> Array:
        return np.array([(own.high - own.low) / 2 for own in self.ranges.values()])

    @cached_property
    def logarithmic(self) -> Array:
        positive = {*self.now.model.dae.positive, *GAS_FLOWS, MEAN, PEAK}
        return np.array([name in positive for name in self._names]) & (self._seen.y.min(axis=0) > 0)

    @cached_property
    def levels(self) -> tuple[Array, Array]:
        """The mean and spread of each output, or of its logarithm."""
        y = self._seen.y.copy()
        np.log(y, out=y, where=self.logarithmic)
        return y.mean(axis=0), y.std(axis=0) + 1e-9

    def scaled(self, x: Array) -> Array:
        return (x - self.centre) / np.where(self.radius > 0, self.radius, 1.0)

    def physical(self, z: Array) -> Array:
        y = self.levels[0] + self.levels[1] * z
        return np.exp(y.clip(max=50), out=y, where=self.logarithmic)

    def taught(self, hidden: Sequence[int] | None, progress: Progress) -> Perceptron:
        """A network of the `outputs`: the small one if that does well, or else the deep one."""
        if hidden is not None:
            count_weights(hidden, len(self.ranges), len(self._names), _MOST_WEIGHTS)
        for sizes, steps in _RECIPES if hidden is None else [(hidden, _RECIPES[-1][1])]:
            net, worst = self._trained(sizes, steps, progress)
            if worst < _PASSABLE:
                break
        *first, last = net.layers
        return Perceptron((*first, Layer(last.weights[:, : len(self.outputs)], last.bias[: len(self.outputs)])))

    def _trained(self, hidden: Sequence[int], steps: int, progress: Progress) -> tuple[Perceptron, float]:
        """The best of up to `steps`, each on another draw of residuals, and its worst error over the aim."""
        rng, (x, y), damping = np.random.default_rng(self.seed), self._seen, 1.0
        net = Perceptron.draw([len(self.ranges), *hidden, len(self._names)], rng)
        count = max(_ROWS * len(net.flat), 2000)
        best, least = net, np.inf
        for step in range(1, steps + 1):
            progress("training the surrogate", step / steps)
            rows, columns = rng.integers(len(x), size=count), rng.choice(len(self._names), count, p=self._shares)
            terms = [self._data(x[rows], y[rows], columns), self._balance(rng, int(_PHYSICS * count))]
            net, damping = _stepped(net, terms, damping)
            if step % _LOOK_EVERY == 0 or step == steps:
                worst = self._errors(net, Examples(x[::7], y[::7])).max() / AIM
                if worst < least:
                    best, least = net, worst
                if worst < _GOOD_ENOUGH:
                    break
        return best, least

    def tested(self, net: Perceptron) -> dict[str, float]:
        """For each output, the error that 95% stay within, on plans that it has not seen and evenly over time."""
        rng = np.random.default_rng([self.seed, 2])
        x, y = self._simulated(rng.uniform(-1, 1, (_UNSEEN, len(self.ranges) - 1)), 1)
        even = rng.random(len(x)) < (x[:, 0] / self.ranges["t"].high) ** (1 - 1 / _CROWDING)
        return dict(zip(self.outputs, self._errors(net, Examples(x[even], y[even])).tolist(), strict=True))

    def _errors(self, net: Perceptron, examples: Examples) -> Array:
        z, count = net(self.scaled(examples.x)), len(self.outputs)
        missed = self.physical(np.pad(z, ((0, 0), (0, len(self._names) - z.shape[1])))) - examples.y
        return np.quantile(np.abs(missed / self._tolerated(examples.y))[:, :count], 0.95, axis=0) * AIM

    def _tolerated(self, y: Array) -> Array:
        """The error that is aimed at. Of a FOS/TAC above 1 it is relative."""
        least = np.array([_ABSOLUTE.get(name, own) for name, own in zip(self._names, self._least, strict=True)])
        return AIM * np.maximum(np.abs(y) * (np.array(self._names) != "pH"), least)

    def _slopes(self, y: Array) -> Array:
        """Of outputs by the network's."""
        return self.levels[1] * np.where(self.logarithmic, y, 1.0)

    def _data(self, x: Array, y: Array, columns: Array) -> Term:
        """One output of each example, in units of its aim."""
        logs = np.log(y, out=y.copy(), where=self.logarithmic)
        seeds = np.eye(y.shape[1])[columns] * self._slopes(y) / self._tolerated(y)
        target = (logs - self.levels[0]) / self.levels[1]
        return Term([self.scaled(x)], lambda z: ((seeds * (z - target)).sum(axis=1), [seeds]))

    def _balance(self, rng: np.random.Generator, count: int) -> Term:
        """What the network's own outputs leave open of the COD balance, under plans that were never simulated."""
        first = rng.uniform(-1, 1, (count, len(self.ranges))) * (self.radius > 0)
        first[:, 0] = rng.uniform(-1 + 2 * _SPAN, 1 - 2 * _SPAN, count)
        second, days = first + np.eye(len(self.ranges))[0] * 2 * _SPAN, _SPAN * self.ranges["t"].high
        per_feed, per_methane = self._cod
        fed = (self.centre + self.radius * first)[:, 1:] @ per_feed
        held, drained, methane = (np.eye(len(self._names))[self._names.index(n)] for n in (*_ACCOUNT, "Q_ch4"))
        tolerance = AIM * per_methane * np.median(self._seen.y @ methane) * 2
        ends = [((drained + per_methane * methane) / 2 + sign * held / days) / tolerance for sign in (-1, 1)]

        def residuals(*z: Array) -> tuple[Array, list[Array]]:
            y = [self.physical(own) for own in z]
            return y[0] @ ends[0] + y[1] @ ends[1] - fed / tolerance, [self._slopes(y[i]) * ends[i] for i in (0, 1)]

        return Term([first, second], residuals)

    @cached_property
    def _names(self) -> list[str]:
        return [*self.outputs, *_ACCOUNT]

    @cached_property
    def _least(self) -> Array:
        """Below this, an output's error counts as if it were that large."""
        return 0.01 * np.abs(self._seen.y).mean(axis=0) + 1e-12

    @cached_property
    def _shares(self) -> Array:
        shares = np.array([{"Q_ch4": 2, "FOS_TAC": 4, PEAK: 2}.get(name, 1) for name in self._names])
        return shares / shares.sum()

    @cached_property
    def _seen(self) -> Examples:
        plans = qmc.Sobol(len(self.ranges) - 1, seed=self.seed).random(_PLANS)
        return self._simulated((2 * plans - 1) * (1 + _MARGIN), 0)

    def _simulated(self, plans: Array, stream: int) -> Examples:
        """Under scaled plans, each at times of its own, which lie closer together at the start."""
        rates, rng = (self.centre[1:] + self.radius[1:] * plans).clip(min=0), np.random.default_rng([self.seed, stream])
        shares = (np.arange(2 * _TIMES) + rng.uniform(0.01, 1, (len(plans), 1))) / (2 * _TIMES - 1)
        days, parts = self.ranges["t"].high * np.pad(shares**_CROWDING, ((0, 0), (1, 0))), []
        for own in (slice(i, i + _CHUNK) for i in range(0, len(plans), _CHUNK)):
            found = {name: v[:, ::2].ravel() for name, v in self.now.run(rates[own, None], days[own]).items()}
            x = np.column_stack([days[own, ::2].ravel(), np.repeat(rates[own], _TIMES + 1, axis=0)])
            found |= self._account(found, x[:, 1:])._asdict()
            parts.append(Examples(x, np.column_stack([found[name] for name in self._names])))
        return Examples(*map(np.vstack, zip(*parts, strict=True)))

    def _account(self, outputs: Mapping[str, Array], rates: Array) -> ConservationBalance:
        model = self.now.model
        inputs = dict(zip(model.dae.inputs, model.inputs(rates * self.now.to_m3, model.nominal).T, strict=True))
        return compute_balances(evaluate_tank(outputs, inputs), outputs["Q_gas"])["COD"]

    @cached_property
    def _cod(self) -> tuple[Array, float]:
        """What a unit of each feed brings, and a m³ of methane takes."""
        rates = np.eye(len(self.now.feed))
        outputs = {
            name: v[:, 1] for name, v in self.now.run(0 * rates[:, None] + self.centre[1:], np.arange(2.0)).items()
        }
        account = self._account(outputs, rates)
        return account.fed, float(account.vented[0] / outputs["Q_ch4"][0])


def _stepped(net: Perceptron, terms: list[Term], damping: float) -> tuple[Perceptron, float]:
    """Residuals beyond their aim count for less and less: where a digester tips over, no small network follows."""

    def evaluated(own: Perceptron) -> list[tuple[Array, list[Array]]]:
        return [term.residuals(*map(own, term.inputs)) for term in terms]

    found = evaluated(net)
    weights = [(1 + r**2) ** -_FORGIVING for r, _ in found]
    gradients = partial(net.gradients, precision=np.float32)
    jacobian = np.vstack(
        [
            sum(gradients(x, own * w[:, None]) for x, own in zip(term.inputs, slopes, strict=True))
            for term, (_, slopes), w in zip(terms, found, weights, strict=True)
        ]
    )

    def weighted(own: Perceptron) -> Array:
        return np.concatenate([r * w for (r, _), w in zip(evaluated(own), weights, strict=True)])

    flat, damping = marquardt_step(
        net.flat, weighted(net).astype(np.float32), jacobian, lambda w: np.sum(weighted(net.with_flat(w)) ** 2), damping
    )
    return net.with_flat(flat), damping
