"""What is wrong between a log and the model, apart from any one method: the upsets that a bank of filters has found."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.dae.data import Quality
from adm1opt.digester.condition import LIKELY
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.noise import Upset
from adm1opt.inference.problem import Problem

_FINDING_TIME = pd.Timedelta(days=2)  # Within it, a filter finds an upset that is sudden enough to surprise it much.


@dataclass(frozen=True)
class Diagnosis:
    """The upsets of a log, and what they leave unexplained.

    Attributes:
        upsets: by their onset, with their rivals.
        innovations: the `sensor` and `sigmas` of each reading by time, in terms of the stated noise, once the upsets
            are allowed for. The `sigmas` are NaN if no filter could follow the readings.
        set_aside: the `sensor` and `reason` of each faulty reading, by time.
    """

    upsets: tuple[Upset, ...]
    innovations: pd.DataFrame
    set_aside: pd.DataFrame

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Diagnose the log of a problem that has been initialised for a whole record."""
        assert problem.hindsight
        used = problem.used
        sigmas = problem.hindsight.sigmas
        columns = {"sensor": np.array(problem.model.instrument_names)[used.sensor]}
        innovations = pd.DataFrame(columns, problem.to_times(used.start))
        followed = sigmas is not None and not problem.hindsight.lost
        return cls(
            problem.hindsight.upsets, innovations.assign(sigmas=sigmas if followed else np.nan), _list_faulty(problem)
        )

    @classmethod
    def from_filter(cls, fit: Estimate) -> Self:
        """Diagnose a log by what a causal estimate has found in it.

        The readings by which it found an upset surprised it for that reason, so they do not count against a sensor.
        """
        assert fit.innovations is not None
        used = fit.innovations[fit.innovations["used"]]
        noise = fit.problem.model.reading_std(fit.problem.used, used["predicted"].to_numpy())
        stated = used["std"] ** 2 - (used["widening"] ** 2 - 1) * noise**2
        innovations = used[["sensor"]].assign(sigmas=((used["value"] - used["predicted"]) / stated**0.5).to_numpy())
        for onset in fit.upsets.index[fit.upsets["probability"] > LIKELY]:
            innovations = innovations[(innovations.index < onset) | (innovations.index > onset + _FINDING_TIME)]
        return cls(tuple(fit.findings), innovations, _list_faulty(fit.problem))


def _list_faulty(problem: Problem) -> pd.DataFrame:
    aside = problem.readings[~np.isin(problem.readings.quality, (Quality.GOOD, Quality.UNUSED, Quality.REPEATED))]
    names = np.array(problem.model.instrument_names)
    return pd.DataFrame({"sensor": names[aside.sensor], "reason": aside.reasons}, problem.to_times(aside.start))
