"""The checks' figures in plain words: what disagrees, from when, and the likely cause."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import GAS_FLOWS, explain_name
from adm1opt.digester.system import get_log, get_plant
from adm1opt.inference.problem import Problem
from adm1opt.plant.plant import Plant
from adm1opt.reconciliation.audit import Audit, Fault
from adm1opt.reconciliation.disagreement import Distance
from adm1opt.reconciliation.examination import Checks
from adm1opt.reconciliation.readings import failing, tested
from adm1opt.reconciliation.suspects import FaultHypothesis

_MANY_ASIDE, _ASIDE_SHARE = 3, 0.02
_DOUBT = "As much else is missed, this is only a hint."


class Finding(NamedTuple):
    """Something that disagrees.

    Attributes:
        cause: "methods" if they differ and nothing says which is right, or if too few are left to compare.
        names: of the sensors, feeds, parameters or methods.
    """

    cause: Literal["sensor", "feed", "model", "estimator", "methods"]
    names: tuple[str, ...]
    since: pd.Timestamp | None
    text: str


def of_log(audit: Audit, problem: Problem, faithful: list[Checks]) -> list[Finding]:
    """What is wrong between the log and the model, whichever method is used.

    `faithful` are the estimates that are known to be of this plant and log.
    """
    if audit.innovations["sigmas"].isna().any():
        return [Finding("model", (), None, "No filter can follow the readings. Check the units of feeds and sensors.")]
    faults = _in_turn(audit.faults)
    found = [_of_fault(fault, problem, until) for fault, until in faults]
    missed = failing(tested(audit.innovations))
    if missed.empty and not found and len(faithful) > 1:
        first, *others = (one.missed for one in faithful)
        missed = first[[all(name in other.index for other in others) for name in first.index]]
    if len(missed):
        rest = _of_misfit(missed, audit.innovations["sensor"].unique().tolist())
        # A jump that explains less than it leaves may be the doing of a model, or a stated error, that is wrong anyway.
        excess, sure, doubtful = missed["count"] * (missed["NIS"] - 1).clip(lower=0) / 2, [], []
        for one, (fault, _) in zip(found, faults, strict=True):
            if fault.odds < excess[excess.index.isin(one.names) | (rest.cause == "model")].sum():
                doubtful.append(one._replace(text=f"{one.text} {_DOUBT}"))
            else:
                sure.append(one)
        found = [*sure, rest, *doubtful]
    return _of_set_aside(audit, problem) + found


def _of_set_aside(audit: Audit, problem: Problem) -> list[Finding]:
    """That a fault was dealt with does not make its sensor sound."""
    found, logged = [], log.readings if (log := get_log(problem)) else problem.readings
    for j, sensor in enumerate(problem.model.instruments):
        own = audit.set_aside[audit.set_aside["sensor"] == sensor.name]
        if len(own) >= max(_MANY_ASIDE, _ASIDE_SHARE * (total := np.sum(logged.sensor == j))):
            reasons = listed(f"{reason} ({count})" for reason, count in own["reason"].value_counts().items())
            text = f"From {when(own.index[0])}, {len(own)} of the {total} readings of {sensor.name} had to be set aside"
            found.append(Finding("sensor", (sensor.name,), own.index[0], f"{text}: {reasons}. Check the sensor."))
    return found


def of_method(one: Checks, plant: Plant) -> Finding:
    """For a result that misses the readings or the physics."""
    name, (faults, since) = one.witness.name, _faults(one)
    text = f"{name} is not to be trusted from {when(since)}: it {faults}. {_blame(one, plant)}"
    return Finding("estimator", (name,), since, text)


def of_strain(one: Checks) -> str:
    """For one whose faults do not decide anything."""
    return f"{one.witness.name} {_faults(one)[0]}."


def _faults(one: Checks) -> tuple[str, pd.Timestamp]:
    physics, faults, times = one.physics, [], []
    if len(one.missed):
        faults.append(f"misses {listed(map(str, one.missed.index))}")
        times.append(one.missed["since"].min())
    if far := physics.distance.far:
        faults.append(
            f"departs from {'a re-simulation' if one.witness.fit else 'its own states'} in {_quantities(far)}"
        )
        times.append(physics.distance.since)
    if open_ := [f"{balance} ({abs(row['gradual']):.0f}%)" for balance, row in physics.open.iterrows()]:
        faults.append(f"does not balance {listed(open_)}")
    return "; it ".join(faults), min(times, default=one.witness.table.index[0])


def of_odd_one(one: Checks, pairs: Mapping[tuple[str, str], Distance], plant: Plant) -> Finding:
    name, worst = one.witness.name, max(pairs.values(), key=lambda distance: distance.lasting.iloc[0])
    text = f"{name} differs from the other methods, which agree, {_apart(worst)}. {_blame(one, plant)}"
    return Finding("estimator", (name,), worst.since, text)


def of_pair(names: tuple[str, str], distance: Distance) -> Finding:
    text = (
        f"{listed(names)} differ {_apart(distance)}. Both fit the readings and the balances, so the log leaves this "
        "more open than their bands say. A longer log or a lab analysis would tell."
    )
    return Finding("methods", names, distance.since, text)


def when(time: pd.Timestamp) -> str:
    return time.strftime("%Y-%m-%d %H:%M")


def listed(items: Any, most: int = 4) -> str:
    words = list(items)
    *first, last = words if len(words) <= most else [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(first)} and {last}" if first else last


def _quantities(names: list[str]) -> str:
    return listed(map(explain_name, names), 3)


def _apart(distance: Distance) -> str:
    sigmas = distance.lasting.iloc[0]
    return f"in {_quantities(distance.far)}, by up to {sigmas:.0f} standard deviations, from {when(distance.since)}"


def _in_turn(faults: tuple[Fault, ...]) -> list[tuple[Fault, float | None]]:
    """Each with its suspect's whole factor, and the day of that one's next jump. A jump back is left out."""
    found = []
    for fault in faults:
        own = [other for other in faults if other.suspect.names == fault.suspect.names]
        factor = float(np.prod([other.factor for other in own if other.day <= fault.day]))
        if abs(np.log(factor)) > abs(np.log(fault.factor)) / 3:
            until = min((other.day for other in own if other.day > fault.day), default=None)
            found.append((fault._replace(factor=factor), until))
    return found or [(fault, None) for fault in faults]


def _of_fault(fault: Fault, problem: Problem, until: float | None) -> Finding:
    suspect, (since, first, last) = fault.suspect, problem.to_times(np.array([fault.day, *fault.span]))
    names, start = listed(suspect.names, 6), f"From {'the start' if fault.day == 0 else when(since)}"
    if last - first > pd.Timedelta(days=1):
        start = f"From some time between {when(first)} and {when(last)}"
    if until is not None:
        start += f" until {when(problem.to_times(np.array([until]))[0])}"
    if suspect.kind == "sensor":
        sensor, many = get_plant(problem).sensors[suspect.names[0]], len(suspect.names) > 1
        size = f"{abs(fault.factor - 1):.0%}"
        if sensor.measures == "pH":
            read = problem.used.value[problem.used.sensor == list(get_plant(problem).sensors).index(suspect.names[0])]
            size = f"{abs(1 - 1 / fault.factor) * read[-1]:.2f}"
        text = (
            f"{start}, {names} {'read' if many else 'reads'} about {size} too {'high' if fault.factor > 1 else 'low'}."
        )
        leak = ", and look for a leak" * (sensor.measures in GAS_FLOWS and fault.factor < 1)
        text += f" Check {'their' if many else 'its'} calibration and unit{leak}."
    elif suspect.kind == "feed":
        text = (
            f"{start}, the digester acts as if it got {fault.factor:.2g} times the {names} that the log reports. "
            "Check the feed record, the scale, and whether the substrate has changed."
        )
    else:
        text = (
            f"{start}, the biology does not act as the model expects: as if {explain_name(suspect.names[0])} were "
            f"{fault.factor:.2g} times as large. Look for an inhibitor, a change of temperature, or a wrong plant file."
        )
    if fault.rivals:
        text += f" A fault in {' or in '.join(dict.fromkeys(map(_named, fault.rivals)))} would fit nearly as well."
    return Finding(suspect.kind, suspect.names, since, text)


def _named(suspect: FaultHypothesis) -> str:
    what = {"sensor": "the readings of", "feed": "the record of", "model": "the model's"}[suspect.kind]
    return f"{what} {listed(suspect.names, 6)}"


def _of_misfit(missed: pd.DataFrame, every: list[str]) -> Finding:
    """One sensor among good ones is likelier at fault than the model, and several at once are not."""
    names, since = tuple(map(str, missed.index)), missed["since"].min()
    scatter = f"{missed['NIS'].iloc[0] ** 0.5:.1f} times"
    if missed["white"].all():
        text = (
            f"From {when(since)}, {listed(names, 6)} {'scatter' if names[1:] else 'scatters'} by up to {scatter} the "
            "error that the plant file states, without any pattern. Check the sensor, or raise its std."
        )
        return Finding("sensor", names, since, text)
    text = f"From {when(since)}, the model keeps missing {listed(names, 6)} for long stretches, by up to {scatter} the "
    if len(names) == 1 < len(every):
        text += "expected error. It follows the other sensors, so this one may drift or stick."
        return Finding("sensor", names, since, text)
    text += "expected error. No jump in one sensor or feed explains that: the model or the plant file lacks something."
    return Finding("model", names, since, text)


def other_plant(one: Checks, plant: Plant) -> str | None:
    """Where a method's plant differs from the one that it is held against."""
    own = get_plant(one.witness.fit.problem) if one.witness.fit else None
    keys = list(_differences(own.model_dump(), plant.model_dump())) if own else []
    return f"{one.witness.name} was given another plant: see {listed(keys, 3)}." if keys else None


def _blame(one: Checks, plant: Plant) -> str:
    return other_plant(one, plant) or "Check its plant file and its settings."


def _differences(own: Any, other: Any, keys: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(own, dict) and isinstance(other, dict):
        for key in own | other:
            yield from _differences(own.get(key), other.get(key), (*keys, key))
    elif own != other:
        yield ".".join(keys)
