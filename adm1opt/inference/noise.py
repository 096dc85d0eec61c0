"""How a model may be disturbed beyond its stated noise, and what an estimator has found of that.

Every disturbance is Gaussian with a scale that is not known. The scale has a level, which changes slowly and is learned
from the readings (`noise_levels.py`). Now and then one disturbance is far larger than its level: in a reading that is
an outlier (`robust.py`), and in a state or parameter it is a jump (`jumps.py`).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adm1opt.arguments import check_flag, check_items, check_number, check_type
from adm1opt.arrays import Array, Float

USUAL_OUTLIERS = 0.003  # The chance that a reading of an ordinary sensor is an outlier.
# What has jumped is likely to go on changing. Its random walk after one day grows by this share of the jump, and that
# variance fades with this time constant in days.
AFTERMATH_SHARE = 0.45
_AFTERMATH_DAYS = 5.0
EVENT_DAYS = 14.0  # After so many days an event is over: it disturbs no more, and tells no hypotheses apart.
_SIZE_ERROR = 0.5  # A second pass through a record takes each jump as known to within this share.


@dataclass(frozen=True)
class Cause:
    """An entry of a model's point that may jump, and whose level of process noise is learned.

    Attributes:
        entry: the coordinate or parameter.
        name: what results call such a jump. Several causes may share a name.
        size: a typical jump, in the entry's unit. For a positive entry it is that of the logarithm.
        rate: how many jumps are expected in a day.
        sign: 1 or -1 if nearly all jumps go that way, and otherwise 0.
        subject: the feed, sensor or other thing that it concerns, if the name does not say.
        unsettles: other entries that may go on changing after a jump, each with what a jump of `size` is worth in it.
        level_std: the standard deviation of the logarithm of the variance of the entry's noise, before any reading.

    Raises:
        InputError: if a number is out of its range.

    Example:
        >>> ao.Cause("k", "poisoning", size=0.5, rate=0.01, sign=-1).name
        'poisoning'
    """

    entry: str
    name: str
    size: float
    rate: float
    sign: int = 0
    subject: str = ""
    unsettles: tuple[tuple[str, float], ...] = ()
    level_std: float = 2.0

    def __post_init__(self) -> None:
        for key in ("entry", "name", "subject"):
            check_type(getattr(self, key), f"a cause's {key}", str)
        check_number(self.size, f"size of the cause {self.name}", above=0)
        check_number(self.rate, f"rate of the cause {self.name}", least=0)
        check_number(self.level_std, f"level_std of the cause {self.name}", above=0)
        check_number(self.sign, f"sign of the cause {self.name}", least=-1, most=1)


@dataclass(frozen=True)
class NoisePolicy:
    """How far estimators may doubt a model's process noise and its readings. By default they take both as stated.

    Attributes:
        causes: the rival explanations of a lasting surprise.
        outliers: the chance that a reading is an outlier.
        trusted: the instruments whose readings count however far they are from their predictions. One can be an
            outlier only if another reading of the same output contradicts it.
        adaptive: whether the noise of each instrument and of each cause's entry is learned from the readings.

    Raises:
        InputError: if the chance is not from 0 to 0.5.

    Example:
        >>> ao.NoisePolicy([ao.Cause("k", "poisoning", size=0.5, rate=0.01)], outliers=0.003, adaptive=True).adaptive
        True
    """

    causes: tuple[Cause, ...] = ()
    outliers: float = 0.0
    trusted: tuple[str, ...] = ()
    adaptive: bool = False

    def __post_init__(self) -> None:
        check_number(self.outliers, "outliers", least=0, most=0.5)
        vars(self).update(
            causes=check_items(self.causes, "causes", Cause),
            trusted=check_items(self.trusted, "trusted", str),
            adaptive=check_flag(self.adaptive, "adaptive"),
        )


class Event(NamedTuple):
    """A jump that is taken to have happened.

    Attributes:
        cause, entry: its position among the noise policy's causes, and that of its entry in the point.
        onset, found: the day on which it happened, and the day on which the readings showed it.
        size: in the terms of its cause's `size`.
        aftermath: the variance that it adds to each entry's random walk in one day, until that fades.
    """

    cause: int
    entry: int
    onset: float
    found: float
    size: float
    aftermath: tuple[tuple[int, float], ...] = ()


class Upset(NamedTuple):
    """A cause that may be at work.

    Attributes:
        cause, subject: the `name` and the `subject` of one or more `Cause`s.
        onset, until: the day on which it most likely began, and that until which it is held to be at work.
        probability: that it is at work, alone or beside others.
        entry, size: the entry of the point that jumped then, and by how much.
    """

    cause: str
    subject: str
    onset: float
    until: float
    probability: float
    entry: str
    size: float


@dataclass(frozen=True)
class Noise:
    """The noise that an estimator assumes.

    Attributes:
        process_std: each entry's random walk after one day, without the aftermath of events.
        factors: on each instrument's stated noise.
        events: the jumps, in the order in which they were found.
        prior_variance: each entry's variance at the start, before any reading, under the prior that goes with this
            noise. It is known where readings have shaped that prior.
    """

    process_std: Float[Array, "point"]
    factors: Float[Array, "instruments"]
    events: tuple[Event, ...] = ()
    prior_variance: Float[Array, "point"] | None = None

    def get_walk(self, day: float) -> Float[Array, "point"]:
        """Return each entry's random walk after one day, at a time. It includes the aftermath of events."""
        variance = self.process_std**2
        for event in self.events:
            if event.onset <= day < event.found + EVENT_DAYS:
                fading = np.exp(-max(day - event.found, 0) / _AFTERMATH_DAYS)
                for entry, added in event.aftermath:
                    variance[entry] += added * fading
        return np.sqrt(variance)

    def get_step(self, start: float, end: float) -> tuple[Float[Array, "point"], Float[Array, "point"]]:
        """Return the mean and the standard deviation of what is added to the point at the start of a step."""
        shift = np.zeros(len(self.process_std))
        for event in self.events:
            shift[event.entry] += event.size * (start <= event.onset < end)
        return shift, np.hypot(self.get_walk(start) * np.sqrt(end - start), _SIZE_ERROR * shift)
