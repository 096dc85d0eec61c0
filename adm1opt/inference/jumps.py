"""The odds that something has jumped lately, for every cause and every time.

This is the generalised likelihood ratio test of Willsky and Jones (1976, IEEE Trans. Autom. Control 21), with priors
for the jump's time and size in place of their maxima. Each candidate has a *signature*: how far a filter that knows
nothing of the jump would now be from the truth, for a jump of size one. The innovations are matched against it.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from adm1opt.arrays import Array, Float, Int
from adm1opt.inference.gaussian import Update, lower_solve
from adm1opt.inference.kalman import StepResult
from adm1opt.inference.model import Model

Table = Float[Array, "periods causes"]

# A jump's size is a mixture of Gaussians, with these multiples of its cause's size and these weights.
_SCALES = np.array([0.5, 1.5, 5.0])[:, None, None]
_SCALE_WEIGHTS = np.array([0.55, 0.4, 0.05])[:, None, None]
_AGAINST_SIGN = 0.05  # The share of a signed cause's jumps that go the other way.
_WINDOW_DAYS = 12.0  # No earlier jump is looked for.
_RESOLUTION = 0.5  # A period of onsets lasts at most this share of the time since it.


class CausePriors(NamedTuple):
    """The fields of a model's causes, as arrays."""

    sizes: Float[Array, "causes"]
    log_rates: Float[Array, "causes"]
    signs: Float[Array, "causes"]

    def weigh_sign(self, chance_of_rise: Float[Array, "... causes"]) -> Float[Array, "... causes"]:
        """Return the logarithm of the factor by which the causes' signs change the odds of some jumps."""
        return np.log(1 + self.signs * (1 - 2 * _AGAINST_SIGN) * (2 * chance_of_rise - 1))


@lru_cache(maxsize=16)
def get_cause_priors(model: Model) -> CausePriors:
    """Return the fields of a model's causes."""
    sizes, rates, signs = np.array([(c.size, c.rate, c.sign) for c in model.noise_policy.causes]).reshape(-1, 3).T
    return CausePriors(sizes, np.log(rates + 1e-300), signs)


class Posterior(NamedTuple):
    """For each scale of size, period and cause: the log odds of a jump against none, and its Gaussian size."""

    log_odds: Float[Array, "scales periods causes"]
    mean: Float[Array, "scales periods causes"]
    std: Float[Array, "scales periods causes"]

    @property
    def by_cause(self) -> Float[Array, "causes"]:
        """The log odds of each cause."""
        return _add_odds(self.log_odds, (0, 1))

    def find_best(self, cause: int) -> tuple[int, int, int]:
        """Return the place of a cause's likeliest jump."""
        scale, period = np.unravel_index(self.log_odds[..., cause].argmax(), self.log_odds.shape[:2])
        return int(scale), int(period), cause


@dataclass(frozen=True, eq=False)
class JumpCandidates:
    """A candidate for each cause in each of the latest periods. The older the periods, the longer they are.

    Attributes:
        edges: the days between the periods.
        onsets: the day within its period on which each candidate jumps.
        log_prior: the logarithm of the chance that it stands for.
        signatures: each one's signature.
        score, information: a jump of size s makes the readings so far exp(score·s − information·s²/2) times as likely.
    """

    edges: Float[Array, "periods+1"]
    onsets: Table
    log_prior: Table
    signatures: Float[Array, "rows periods causes"]
    score: Table
    information: Table

    @classmethod
    def initial(cls, model: Model, time: float, rows: int) -> Self:
        """Make the candidates of a filter that has just begun, and whose belief has so many `rows`."""
        empty = np.zeros((0, len(model.noise_policy.causes)))
        return cls(np.array([time]), empty, empty, np.zeros((rows, *empty.shape)), empty, empty)

    def predict(self, model: Model, result: StepResult) -> Self:
        """Add the candidates that jump at a step's start, and return all after it. They have the rows of its belief."""
        step = result.step
        rows, periods, causes = self.signatures.shape
        signatures = np.zeros((rows, periods + 1, causes))
        signatures[:, :-1] = self.signatures
        signatures[model.cause_entries, -1, np.arange(causes)] = 1
        carried = result.carry(signatures.reshape(rows, -1))
        zeros = np.zeros(causes)
        return type(self)(
            np.append(self.edges, step.end),
            np.vstack([self.onsets, zeros + step.start]),
            np.vstack([self.log_prior, get_cause_priors(model).log_rates + np.log(step.width)]),
            carried.reshape(len(carried), periods + 1, causes),
            np.vstack([self.score, zeros]),
            np.vstack([self.information, zeros]),
        )

    def whiten(self, update: Update, rows: Int[Array, "readings"]) -> Float[Array, "readings periods causes"]:
        """Return what each candidate would add to the whitened innovation of an update with some rows."""
        seen = self.signatures[rows]
        return lower_solve(update.root, seen.reshape(len(rows), self.score.size)).reshape(seen.shape)

    def update(self, update: Update, effects: Float[Array, "readings periods causes"]) -> Self:
        """Return the candidates after an update, given what `whiten` says of it."""
        return replace(
            self,
            signatures=self.signatures - np.tensordot(update.gain, effects, 1),
            score=self.score + np.tensordot(update.innovation, effects, 1),
            information=self.information + np.sum(effects**2, axis=0),
        )

    def locate(self, model: Model, period: int, cause: int) -> tuple[int, Float[Array, "_"]]:
        """Return after how many more steps a candidate acts, and in which direction. Each later period is one step."""
        if period < len(self.score):
            return 0, self.signatures[:, period, cause]
        return period - len(self.score), 1.0 * (np.arange(len(model.point_names)) == model.cause_entries[cause])

    def select_rows(self, rows: Int[Array, "kept"]) -> Self:
        """Return the candidates with some rows of their signatures."""
        return replace(self, signatures=self.signatures[rows])

    def without(self, causes: list[int]) -> Self:
        """Return the candidates with no chance left for some causes, whose jumps now have filters of their own."""
        log_prior = self.log_prior.copy()
        log_prior[:, causes] = -1e3 - self.score[:, causes] ** 2 / (self.information[:, causes] + 1e-300)
        return replace(self, log_prior=log_prior)

    def infer(self, priors: CausePriors, signed: bool = True) -> Posterior:
        """Return the odds and the sizes of the jumps. Unless they are `signed`, either way is as likely."""
        variances = (_SCALES * priors.sizes) ** 2
        std = (self.information + 1 / variances) ** -0.5
        sigmas = self.score * std
        log_odds = self.log_prior + np.log(_SCALE_WEIGHTS * std / variances**0.5) + sigmas**2 / 2
        return Posterior(log_odds + priors.weigh_sign(ndtr(sigmas)) if signed else log_odds, sigmas * std, std)

    def thin(self, posterior: Posterior) -> Self:
        """Drop the periods that are too old, and join neighbours that are short for their age.

        Of two candidates that are joined, the likelier stands for both.
        """
        ages = (self.edges[-1] - self.edges).tolist()
        pairs = []
        first = int(np.count_nonzero(np.array(ages[1:]) > _WINDOW_DAYS))
        while first < len(ages) - 1:
            joins = first + 2 < len(ages) and ages[first] - ages[first + 2] <= _RESOLUTION * ages[first + 2]
            pairs.append((first, first + joins))
            first += 1 + joins
        if len(pairs) == len(self.score):
            return self
        older, younger = np.array(pairs).T
        odds = _add_odds(posterior.log_odds, 0)
        chosen = np.where(odds[older] >= odds[younger], older[:, None], younger[:, None]), np.arange(odds.shape[1])
        gained = (np.logaddexp(odds[older], odds[younger]) - odds[chosen]) * (older != younger)[:, None]
        return type(self)(
            np.append(self.edges[older], self.edges[-1]),
            self.onsets[chosen],
            self.log_prior[chosen] + gained,
            self.signatures[:, *chosen],
            self.score[chosen],
            self.information[chosen],
        )


def _add_odds(log_odds: Float[Array, "..."], axis: int | tuple[int, ...]) -> Float[Array, "..."]:
    """Return the logarithm of a sum of odds. SciPy's `logsumexp` takes ten times as long on such small arrays."""
    most = log_odds.max(axis=axis, keepdims=True, initial=-1e300)
    return np.log(np.exp(log_odds - most).sum(axis=axis) + 1e-300) + most.squeeze(axis)
