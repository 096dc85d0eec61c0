"""Training a network from the time and constant feed rates to what the digester then does.

Each Levenberg–Marquardt step draws new residuals of two kinds: errors on simulated plans, and what the network's own
outputs leave open of the COD balance. The recipe and its constants are heuristics of our own.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from adm1opt.adm1da.conservation import ConservationBalance, compute_balances, evaluate_tank
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Values
from adm1opt.dae.perceptron import Layer, Perceptron, count_weights
from adm1opt.embedding.block import MEAN, PEAK
from adm1opt.embedding.inputs import Range
from adm1opt.embedding.snapshot import Snapshot, check_days
from adm1opt.errors import InputError, check_names
from adm1opt.estimators.collocation.bounds import check_bounds
from adm1opt.inference.layout import apply_log
from adm1opt.inference.least_squares import take_marquardt_step
from adm1opt.runtime import Progress
from adm1opt.surrogates.tracing import ONNX, Scaling, TracedTensor, trace_perceptron

InputRows = Float[Array, "rows inputs"]  # The day, and then each feed's rate.
OutputRows = Float[Array, "rows outputs"]

TARGET_ERROR = 0.02  # For 95% of an output's errors. They are relative, down to a floor under the output's size.
_FLOORS = {"FOS_TAC": 1.0, PEAK: 1.0, "pH": 1.0}  # Any other output's floor is a hundredth of its mean.
_USUAL_OUTPUTS = ("Q_ch4", MEAN, "FOS_TAC", PEAK, "pH")
_COD_OUTPUTS = ("held", "drained")  # They are learned only so that the balance can be drawn.
_EMPHASIS = {"Q_ch4": 2, "FOS_TAC": 4, PEAK: 2}  # These outputs are drawn so many times as often as the others.

_TRAINING_PLANS = 4096
_TEST_PLANS = 512
_PLANS_AT_ONCE = 512
_TIMES = 24  # In each plan, besides its start.
_CROWDING = 1.5  # The times are this power of even ones, because most happens early.
_MARGIN = 0.03  # The plans reach beyond the ranges by this share, because optima lie on their edges.

# The hidden layers and the most steps. The second is for ranges within which the digester may tip over.
_RECIPES = (((24, 24), 100), ((20, 20, 20), 640))
_MAX_WEIGHTS = 4000  # The time of a step grows with their cube.
_RESIDUALS_PER_WEIGHT = 3
_MIN_RESIDUALS = 2000
_BALANCE_SHARE = 0.1  # The residuals of the COD balance, as a share of those of the plans.
_BALANCE_SPAN = 0.01  # The share of the days over which each balance is drawn.
# Residuals beyond the target count for less by this exponent: where a digester tips over, no small network follows.
_ROBUSTNESS = 0.35
_CHECK_EVERY = 20  # In steps. It divides those of each recipe.
_CHECK_STRIDE = 7  # A check takes rows this far apart. That shares no factor with a plan's rows, so every time counts.
_STOP_ERROR = 0.15 * TARGET_ERROR  # Below this, training ends early.
_ACCEPTED_ERROR = 0.5 * TARGET_ERROR  # Above this, the next recipe is tried.


class _ResidualBlock(NamedTuple):
    """Residuals that depend on a network's outputs at one or more sets of scaled `inputs`.

    `evaluate` takes those outputs, and returns the residuals and their slopes by each set of outputs.
    """

    inputs: list[InputRows]
    evaluate: Callable[..., tuple[Float[Array, "rows"], list[OutputRows]]]


def make_ranges(now: Snapshot, days: float, given: Mapping[str, tuple[float, float]]) -> dict[str, Range]:
    """Return the range of `t` and of each feed. One that is not given goes from half to twice the present rate."""
    check_names(given, now.feed, "feed")
    if "t" in now.feed:
        raise InputError(f"{now.plant.source}: a feed named t would be taken for the time; rename it")
    if not check_days(days, "days"):
        raise InputError("days should be above 0")
    bounds = check_bounds(given)
    ranges = {"t": Range(0.0, float(days))}
    for name, usual in now.feed.items():
        low, high = bounds.get(name, (usual / 2, 2 * usual))
        if low is None or high is None or low < 0:
            raise InputError(f"the range of {name} should be two rates from 0 on")
        ranges[name] = Range(low, high, usual if low <= usual <= high else None)
    return ranges


class SurrogateTrainer:
    """Simulates plans from a snapshot when it is made, and trains a network on them.

    The network's inputs are scaled to run from -1 to 1, and its outputs, or their logarithms, are standardised.

    Args:
        ranges: those of `t`, and then of each feed.
        outputs: what is to be learned besides the usual outputs.
        hidden: the widths of the hidden layers, or None to try the recipes in turn.
    """

    def __init__(
        self,
        now: Snapshot,
        ranges: Mapping[str, Range],
        outputs: Sequence[str],
        hidden: Sequence[int] | None,
        seed: int,
    ) -> None:
        check_names(outputs, [*now.model.output_names, *_USUAL_OUTPUTS], "output")
        self._now = now
        self._ranges = ranges
        self._seed = seed
        self._outputs = list(dict.fromkeys([*_USUAL_OUTPUTS, *outputs]))
        self._names = [*self._outputs, *_COD_OUTPUTS]
        self._recipes = _RECIPES if hidden is None else [(hidden, _RECIPES[-1][1])]
        if hidden is not None:
            count_weights(hidden, len(ranges), len(self._names), _MAX_WEIGHTS)
        low, high, _ = np.array(list(ranges.values()), float).T
        self._centre = (low + high) / 2
        self._radius = (high - low) / 2
        self._scale = np.where(self._radius > 0, self._radius, 1.0)
        self._days = ranges["t"].high

        plans = qmc.Sobol(len(now.feed), seed=seed).random(_TRAINING_PLANS)
        self._x, self._y = self._simulate((2 * plans - 1) * (1 + _MARGIN), stream=0)
        positive = [*now.model.dae.positive, *GAS_FLOWS, MEAN, PEAK]
        self._logarithmic = np.isin(self._names, positive) & (self._y.min(axis=0) > 0)
        logs = apply_log(self._y, self._logarithmic)
        self._mean = logs.mean(axis=0)
        self._std = logs.std(axis=0) + 1e-9
        floors = 0.01 * np.abs(self._y).mean(axis=0) + 1e-12
        self._floors = [_FLOORS.get(name, floors[j]) for j, name in enumerate(self._names)]

        # The COD that a unit of each feed brings, and that a m³ of methane takes.
        run = now.simulate(np.tile(self._centre[1:], (len(now.feed), 1, 1)), np.arange(2.0))
        cod = self._compute_cod({name: values[:, 1] for name, values in run.items()}, np.eye(len(now.feed)))
        self._cod_per_feed = cod.fed
        self._cod_per_methane = cod.vented[0] / run["Q_ch4"][0, 1]

    def fit(self, progress: Progress) -> Perceptron:
        """Return the network of the first recipe that does well, or else that of the last."""
        for hidden, steps in self._recipes:
            network, error = self._train([len(self._ranges), *hidden, len(self._names)], steps, progress)
            if error < _ACCEPTED_ERROR:
                break
        return network

    def test(self, network: Perceptron) -> dict[str, float]:
        """Return the error that 95% of each output's stay within, on unseen plans and evenly over the time."""
        rng = np.random.default_rng([self._seed, 2])
        x, y = self._simulate(rng.uniform(-1, 1, (_TEST_PLANS, len(self._now.feed))), stream=1)
        even = rng.random(len(x)) < (x[:, 0] / self._days) ** (1 - 1 / _CROWDING)
        return dict(zip(self._outputs, self._compute_errors(network, x[even], y[even]).tolist(), strict=True))

    def trace(self, network: Perceptron) -> tuple[Values, Scaling]:
        """Return a network's outputs as tensors in physical units, and the scaling around it."""
        inputs = zip(self._ranges, self._centre.tolist(), self._scale.tolist(), strict=True)
        scaling: Scaling = {name: {"offset": offset, "factor": factor, "log": False} for name, offset, factor in inputs}
        x = [(TracedTensor(name) - entry["offset"]) / entry["factor"] for name, entry in scaling.items()]
        *first, (weights, bias, _) = network.layers
        count = len(self._outputs)
        z = trace_perceptron(Perceptron((*first, Layer(weights[:, :count], bias[:count]))), x)
        outputs = {}
        for j, name in enumerate(self._outputs):
            scaling[name] = {
                "offset": self._mean.item(j),
                "factor": self._std.item(j),
                "log": self._logarithmic.item(j),
            }
            y = self._mean[j] + self._std[j] * z[j]
            outputs[name] = ONNX.exp(y) if self._logarithmic[j] else y
        return outputs, scaling

    def _train(self, sizes: list[int], steps: int, progress: Progress) -> tuple[Perceptron, float]:
        """Return the best network within so many steps, and the error of its worst output."""
        rng = np.random.default_rng(self._seed)
        weights = _draw_weights(sizes, rng)
        count = max(_RESIDUALS_PER_WEIGHT * len(weights), _MIN_RESIDUALS)
        damping = 1.0
        best = Perceptron.from_vector(sizes, weights), np.inf
        for step in range(1, steps + 1):
            progress("training the surrogate", step / steps)
            blocks = [self._draw_errors(rng, count), self._draw_balances(rng, int(_BALANCE_SHARE * count))]
            weights, damping = _take_step(sizes, weights, blocks, damping)
            if step % _CHECK_EVERY == 0:
                network = Perceptron.from_vector(sizes, weights)
                error = self._compute_errors(network, self._x[::_CHECK_STRIDE], self._y[::_CHECK_STRIDE]).max()
                if error < best[1]:
                    best = network, error
                if error < _STOP_ERROR:
                    break
        return best

    def _draw_errors(self, rng: np.random.Generator, count: int) -> _ResidualBlock:
        """Draw simulated rows and one output of each. A residual is its error over the target, to first order."""
        rows = rng.integers(len(self._x), size=count)
        emphasis = np.array([_EMPHASIS.get(name, 1) for name in self._names])
        chosen = np.eye(len(emphasis))[rng.choice(len(emphasis), count, p=emphasis / emphasis.sum())]
        y = self._y[rows]
        slopes = chosen * self._compute_slopes(y) / (TARGET_ERROR * self._compute_sizes(y))
        target = (apply_log(y, self._logarithmic) - self._mean) / self._std
        x = (self._x[rows] - self._centre) / self._scale
        return _ResidualBlock([x], lambda z: ((slopes * (z - target)).sum(axis=1), [slopes]))

    def _draw_balances(self, rng: np.random.Generator, count: int) -> _ResidualBlock:
        """Draw short spans of plans that were never simulated. A residual is the COD balance, by the trapezoid rule."""
        start = rng.uniform(-1, 1, (count, len(self._ranges))) * (self._radius > 0)
        start[:, 0] = rng.uniform(-1 + 2 * _BALANCE_SPAN, 1 - 2 * _BALANCE_SPAN, count)
        end = start.copy()
        end[:, 0] += 2 * _BALANCE_SPAN
        fed = (self._centre + self._radius * start)[:, 1:] @ self._cod_per_feed
        select = dict(zip(self._names, np.eye(len(self._names)), strict=True))
        leaving = (select["drained"] + self._cod_per_methane * select["Q_ch4"]) / 2
        stored = select["held"] / (_BALANCE_SPAN * self._days)
        tolerance = 2 * TARGET_ERROR * self._cod_per_methane * np.median(self._y @ select["Q_ch4"])
        coefficients = np.array([leaving - stored, leaving + stored])[:, None] / tolerance

        def evaluate(*z: OutputRows) -> tuple[Float[Array, "rows"], list[OutputRows]]:
            y = self._to_physical(np.array(z))
            return (y * coefficients).sum(axis=(0, 2)) - fed / tolerance, list(self._compute_slopes(y) * coefficients)

        return _ResidualBlock([start, end], evaluate)

    def _compute_errors(self, network: Perceptron, x: InputRows, y: OutputRows) -> Float[Array, "outputs"]:
        """Return the relative error that 95% of each output's stay within."""
        errors = (self._to_physical(network((x - self._centre) / self._scale)) - y) / self._compute_sizes(y)
        return np.quantile(np.abs(errors[:, : len(self._outputs)]), 0.95, axis=0)

    def _compute_sizes(self, y: OutputRows) -> OutputRows:
        """Return what the errors of some outputs are relative to. Those of pH are absolute."""
        return np.maximum(np.where(np.equal(self._names, "pH"), 0, np.abs(y)), self._floors)

    def _compute_slopes(self, y: Float[Array, "... outputs"]) -> Float[Array, "... outputs"]:
        """Return the derivatives of some physical outputs by the network's."""
        return self._std * np.where(self._logarithmic, y, 1.0)

    def _to_physical(self, z: Float[Array, "... outputs"]) -> Float[Array, "... outputs"]:
        y = self._mean + self._std * z
        return np.exp(y.clip(max=50), out=y, where=self._logarithmic)  # A wild trial step must not overflow.

    def _simulate(self, plans: Float[Array, "plans feeds"], stream: int) -> tuple[InputRows, OutputRows]:
        """Simulate scaled plans, each at times of its own. `stream` selects the random numbers for those."""
        rates = (self._centre[1:] + self._radius[1:] * plans).clip(min=0)
        offsets = np.random.default_rng([self._seed, stream]).uniform(0.01, 1, (len(plans), 1))
        # Only every second time is kept. The others make the mean and the peak more exact.
        shares = (np.arange(2 * _TIMES) + offsets) / (2 * _TIMES - 1)
        days = self._days * np.pad(shares**_CROWDING, ((0, 0), (1, 0)))
        y = []
        for part in np.split(np.arange(len(plans)), len(plans) // _PLANS_AT_ONCE):
            outputs = {name: v[:, ::2].ravel() for name, v in self._now.simulate(rates[part, None], days[part]).items()}
            outputs |= self._compute_cod(outputs, np.repeat(rates[part], _TIMES + 1, axis=0))._asdict()
            y.append(np.column_stack([outputs[name] for name in self._names]))
        return np.column_stack([days[:, ::2].ravel(), np.repeat(rates, _TIMES + 1, axis=0)]), np.vstack(y)

    def _compute_cod(self, outputs: Values, rates: Float[Array, "rows feeds"]) -> ConservationBalance:
        """Return the parts of the COD balance, for rows of the digester's outputs and of feed rates."""
        model = self._now.model
        inputs = dict(zip(model.dae.inputs, model.inputs(rates * self._now.to_model, model.nominal).T, strict=True))
        return compute_balances(evaluate_tank(outputs, inputs), outputs["Q_gas"])["COD"]


def _draw_weights(sizes: Sequence[int], rng: np.random.Generator) -> Float[Array, "weights"]:
    """Draw a perceptron's first weights. The last layer's are small, so that it starts near the mean."""
    tables = []
    for inputs, units in pairwise(sizes):
        weights = rng.normal(0, inputs**-0.5, (inputs, units))
        tables.append(np.vstack([rng.normal(0, 0.5, units), weights]).T.ravel())
    tables[-1] *= 0.1
    return np.concatenate(tables)


def _take_step(
    sizes: Sequence[int], weights: Float[Array, "weights"], blocks: list[_ResidualBlock], damping: float
) -> tuple[Float[Array, "weights"], float]:
    """Take one step on residuals that are reweighted to be robust. Return the new weights and damping."""
    network = Perceptron.from_vector(sizes, weights)
    factors = []
    jacobians = []
    for inputs, evaluate in blocks:
        residuals, slopes = evaluate(*map(network, inputs))
        factors.append((1 + residuals**2) ** -_ROBUSTNESS)
        jacobians.append(sum(map(network.backpropagate, inputs, np.array(slopes) * factors[-1][:, None])))

    def compute_residuals(tried: Float[Array, "weights"]) -> Float[Array, "rows"]:
        network = Perceptron.from_vector(sizes, tried)
        return np.concatenate(factors) * np.concatenate([f(*map(network, inputs))[0] for inputs, f in blocks])

    return take_marquardt_step(compute_residuals, np.vstack(jacobians), weights, damping)
