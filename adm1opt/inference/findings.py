"""What has gone wrong, as users are told: each cause with its onset and its probability, over all hypotheses."""

from collections.abc import Iterable, Sequence

import numpy as np

from adm1opt.arrays import Array, Float, Shaped
from adm1opt.inference.hypothesis import Outcome
from adm1opt.inference.model import Model
from adm1opt.inference.noise import EVENT_DAYS, Event, Upset

Key = tuple[str, str]  # A cause and its subject.
MIN_PROBABILITY = 0.1  # A less probable cause is not reported.


def list_findings(model: Model, outcomes: Sequence[Outcome], weights: Float[Array, "n"], day: float) -> list[Upset]:
    """Return the causes that the hypotheses hold to be at work on a day, the likeliest first."""
    votes: dict[Key, list[Upset]] = {}
    for outcome, weight in zip(outcomes, weights.tolist(), strict=True):
        held: dict[Key, Upset] = {}
        for event in outcome.hypothesis.noise.events:
            upset = _make_upset(model, event, weight)
            # A jump that follows another of its cause belongs to the same upset.
            earlier = held.get(upset[:2])
            held[upset[:2]] = earlier._replace(until=upset.until) if earlier and earlier.until > event.found else upset
        held = {key: upset for key, upset in held.items() if day < upset.until}
        suspected = (_make_upset(model, event, weight * probability) for event, probability in outcome.suspicions)
        for upset in (*held.values(), *(upset for upset in suspected if upset[:2] not in held)):
            votes.setdefault(upset[:2], []).append(upset)
    found = (
        max(upsets, key=lambda upset: upset.probability)._replace(
            probability=min(sum(u.probability for u in upsets), 1)
        )
        for upsets in votes.values()
    )
    return rank(upset for upset in found if upset.probability >= MIN_PROBABILITY)


def _make_upset(model: Model, event: Event, probability: float) -> Upset:
    cause = model.noise_policy.causes[event.cause]
    days = max(event.onset, 0.0), event.found + EVENT_DAYS
    return Upset(cause.name, cause.subject, *days, probability, cause.entry, event.size)


def rank(upsets: Iterable[Upset]) -> list[Upset]:
    """Return upsets with the likeliest first. Of those all but certain, the earliest may have caused the others."""
    return sorted(upsets, key=lambda upset: (-min(upset.probability, 0.9), upset.onset))


def conclude(findings: Iterable[tuple[float, Sequence[Upset]]]) -> list[Upset]:
    """Return the last word on each upset by its onset, from one day after another with its findings.

    An upset leaves the findings when it is over. One that leaves them earlier has been refuted, and is not returned.
    """
    concluded = []
    current: Sequence[Upset] = ()
    day = 0.0
    for day, upsets in findings:
        concluded += [upset for upset in current if upset.until <= day]
        current = upsets
    kept = (*concluded, *current)
    return sorted((upset._replace(until=min(upset.until, day)) for upset in kept), key=lambda upset: upset.onset)


def make_upset_columns(rows: Sequence[Sequence[Upset]]) -> dict[str, Shaped[Array, "rows"]]:
    """Return the result table's `upset` and `upset_probability`, from each row's causes with the likeliest first."""
    return {
        "upset": np.array([upsets[0].cause if upsets else "none" for upsets in rows], dtype=object),
        "upset_probability": np.array([upsets[0].probability if upsets else 0.0 for upsets in rows]),
    }


def list_at_work(upsets: Sequence[Upset], day: float) -> list[Upset]:
    """Return those of a record's upsets that were at work on a day, the likeliest first."""
    return rank(upset for upset in upsets if upset.onset <= day <= upset.until)
