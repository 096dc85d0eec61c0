"""Learning how noisy each instrument is, and how fast each cause's entry wanders, while a filter runs.

This is recursive maximum likelihood by Fisher scoring (Ljung and Söderström 1983, Theory and Practice of Recursive
Identification), on the logarithms of the variances. The score of a variance is the excess of the smoothed disturbances
over what is expected of them (Koopman and Shephard 1992, Biometrika 79), and the jump candidates hold just those.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from adm1opt.arrays import Array, Float, Int
from adm1opt.inference.gaussian import Update, lower_solve
from adm1opt.inference.jumps import JumpCandidates
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Noise

Levels = Float[Array, "levels levels"]  # The covariance of the levels: those of the causes, and then the instruments'.

_INSTRUMENT_STD = 0.7  # Of the logarithm of an instrument's variance, before any reading.
_MEMORY_DAYS = 100.0  # What is known of the levels fades with this time constant.
# The ranges of the factors on the stated noise. A sensor that is smoother than it states is not taken for better.
_PROCESS_FACTORS = (0.05, 30.0)
_READING_FACTORS = (1.0, 30.0)
_MAX_SIGMAS = 3.0  # Innovations are winsorised here, so that an outlier counts like any other large one.
_MAX_CHANGE = 1.0  # Of a logarithm, in one update.


@lru_cache(maxsize=16)
def initial_covariance(model: Model) -> Levels:
    """Return the covariance of the levels before any reading. An instrument that scatters more also wanders more."""
    causes = model.noise_policy.causes
    factor = np.diag([cause.level_std for cause in causes] + [_INSTRUMENT_STD] * len(model.instruments))
    wanders = [[cause.entry == f"{name}.wander" for name in model.instrument_names] for cause in causes]
    factor[: len(causes), len(causes) :] = _INSTRUMENT_STD * np.reshape(wanders, (len(causes), len(model.instruments)))
    return factor @ factor.T


def learn_levels(
    model: Model,
    noise: Noise,
    covariance: Levels,
    days: float,
    update: Update,
    sensors: Int[Array, "n"],
    candidates: JumpCandidates,
    effects: Float[Array, "n periods causes"],
) -> tuple[Noise, Levels]:
    """Return the noise and the covariance of its levels after some readings.

    Args:
        days: the time since the readings before.
        update, sensors: the update with all of the readings, and the instrument of each.
        candidates, effects: the jump candidates before that update, and what each would add to its innovation.
    """
    entries = model.cause_entries
    count = len(sensors)
    innovation = update.innovation.clip(-_MAX_SIGMAS, _MAX_SIGMAS)
    # How the mean and the covariance of the whitened innovation change with each level.
    weighted = effects * np.outer(np.diff(candidates.edges), noise.process_std[entries] ** 2)
    by_mean = np.pad(np.einsum("npc,pc->cn", weighted, candidates.score), ((0, len(model.instruments)), (0, 0)))
    alone = lower_solve(update.root, np.diag(noise.factors[sensors])).T
    by_instrument = np.zeros((len(model.instruments), count, count))
    np.add.at(by_instrument, sensors, alone[:, :, None] * alone[:, None])
    by_covariance = np.vstack([weighted.transpose(2, 0, 1) @ effects.transpose(2, 1, 0), by_instrument])
    slopes = np.hstack([by_mean, by_covariance.reshape(len(covariance), -1) / 2**0.5])
    misses = np.append(innovation, (np.outer(innovation, innovation) - np.eye(count)) / 2**0.5)

    kept = np.exp(-days / _MEMORY_DAYS)
    covariance = kept * covariance + (1 - kept) * initial_covariance(model)
    covariance = np.linalg.solve(np.eye(len(covariance)) + covariance @ slopes @ slopes.T, covariance)
    changes = np.exp((covariance @ slopes @ misses).clip(-_MAX_CHANGE, _MAX_CHANGE) / 2)
    process_std = noise.process_std.copy()
    bounds = np.outer(_PROCESS_FACTORS, model.process_noise_std[entries])
    process_std[entries] = (process_std[entries] * changes[: len(entries)]).clip(*bounds)
    factors = (noise.factors * changes[len(entries) :]).clip(*_READING_FACTORS)
    return replace(noise, process_std=process_std, factors=factors), covariance
