"""Turn the checks' figures into a verdict in words: what disagrees, from when, why, and which methods may be fused.

The rules by which a cause is chosen are heuristics of our own. `benchmarks/verdicts.py` measures them.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.adm1da.species import GAS_FLOWS, explain_name
from adm1opt.dae.names import get_local_name
from adm1opt.digester.condition import LIKELY, MINUTE, format_chance, tell_upset
from adm1opt.digester.system import get_log, get_plant
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.findings import rank
from adm1opt.inference.noise import Upset
from adm1opt.inference.problem import Problem
from adm1opt.plant.plant import Plant
from adm1opt.reconciliation.checks import Checks, assess_residuals, select_failures
from adm1opt.reconciliation.comparison import Distance, Distances, find_odd_method
from adm1opt.reconciliation.diagnosis import Diagnosis

# A sensor is at fault if at least so many of its readings, and this share of them, were set aside.
_MIN_SET_ASIDE = 3
_MIN_SET_ASIDE_SHARE = 0.02
_MISMATCH_SIGMAS = 3.0
_RIVAL_DAYS = 5.0  # A less likely upset is a rival of one that begins so near it.


class Finding(NamedTuple):
    """Something that disagrees.

    Attributes:
        cause: what is likely at fault. It is "methods" if they differ and nothing says which is right, or if too few
            are left to compare.
        names: the sensors, feeds, parameters or methods that it is about.
        since: when it began, if that is known.
        text: the finding in words.
    """

    cause: Literal["sensor", "feed", "upset", "model", "estimator", "methods"]
    names: tuple[str, ...]
    since: pd.Timestamp | None
    text: str


class Verdict(NamedTuple):
    """The findings, the likeliest cause first, and notes. `left_out` says of each method that is not fused why not."""

    findings: list[Finding]
    notes: list[str]
    left_out: dict[str, str]


def reach_verdict(
    diagnosis: Diagnosis, problem: Problem, checks: Mapping[str, Checks], distances: Distances, matching: list[str]
) -> Verdict:
    """Weigh all checks. `matching` names the methods whose estimates are known to be of this plant and log."""
    plant = get_plant(problem)
    findings = explain_log(diagnosis, problem, [checks[name] for name in matching])
    blamed = _find_blamed(checks, distances, is_log_sound=not findings)
    of_methods = []
    for name in blamed:
        failures, since = _describe_failures(checks[name])
        text = f"{name} is not to be trusted from {since:{MINUTE}}: it {failures}."
        of_methods.append(_blame(checks[name], plant, since, text))
    rest = {pair: distance for pair, distance in distances.items() if set(pair).isdisjoint(blamed)}
    apart = {pair: distance for pair, distance in rest.items() if distance.far}

    notes = []
    if findings:  # A faulty log may be the cause of all else, which is therefore only noted.
        if apart:
            notes.append(f"{join_words(dict.fromkeys(sum(apart, ())))} also differ from each other.")
        notes += [finding.text for finding in of_methods]
    elif odd := find_odd_method(rest):
        worst = max(apart.values(), key=lambda distance: distance.lasting.iloc[0])
        text = f"{odd} differs from the other methods, which agree, {_describe_distance(worst)}."
        findings = [*of_methods, _blame(checks[odd], plant, worst.since, text)]
        blamed.append(odd)
    else:
        findings = [*of_methods, *(_explain_pair(pair, distance) for pair, distance in apart.items())]

    unblamed = {name: check for name, check in checks.items() if name not in blamed}
    notes += [f"{name} {_describe_failures(check)[0]}." for name, check in unblamed.items() if not check.physics.holds]
    notes += filter(None, (_describe_other_plant(check, plant) for check in unblamed.values()))
    fits = (checks[name].result.fit for name in matching if name in unblamed)
    notes += filter(None, (_describe_mismatch(fit) for fit in islice(filter(None, fits), 1)))
    if not findings and (drifting := [name for name, feed in plant.feeds.items() if feed.drift]):
        notes.append(f"The plant file lets {join_words(drifting)} drift, and a wrong feed record can pass for that.")
    if len(aside := diagnosis.set_aside):
        notes.append(f"{len(aside)} faulty reading(s) were set aside in all, the first at {aside.index[0]:{MINUTE}}.")
    return Verdict(findings, notes, _find_left_out(checks, blamed))


def join_words(items: Iterable[str], limit: int = 4) -> str:
    """Return "a, b and c". Of more than `limit` items, the last ones are only counted."""
    words = list(items)
    *first, last = words if len(words) <= limit else [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return f"{', '.join(first)} and {last}" if first else last


def explain_log(diagnosis: Diagnosis, problem: Problem, matching: list[Checks]) -> list[Finding]:
    """Return what is wrong between the log and the model, whichever method is used.

    A sensor also counts as missed if all of the `matching` estimates, and at least two, miss it.
    """
    if diagnosis.innovations["sigmas"].hasnans:
        return [Finding("model", (), None, "No filter can follow the readings. Check the units of feeds and sensors.")]
    upsets = [
        _explain_upset(upset, diagnosis, problem) for upset in rank(diagnosis.upsets) if upset.probability > LIKELY
    ]
    findings = [*upsets, *_explain_set_aside(diagnosis.set_aside, problem)]
    missed = select_failures(assess_residuals(diagnosis.innovations))
    if missed.empty and not upsets and len(matching) > 1:
        missed = matching[0].missed
        for check in matching[1:]:
            missed = missed[missed.index.isin(check.missed.index)]
    return findings if missed.empty else [*findings, _explain_misfit(missed, diagnosis.innovations["sensor"].nunique())]


def _explain_set_aside(set_aside: pd.DataFrame, problem: Problem) -> Iterator[Finding]:
    """Yield a finding for each sensor with many faulty readings. That those were dealt with does not make it sound."""
    logged = (get_log(problem) or problem).readings
    for j, name in enumerate(problem.model.instrument_names):
        reasons = set_aside.loc[set_aside["sensor"] == name, "reason"]
        total = np.sum(logged.sensor == j)
        if len(reasons) >= max(_MIN_SET_ASIDE, _MIN_SET_ASIDE_SHARE * total):
            since = reasons.index[0]
            counts = join_words(f"{reason} ({count})" for reason, count in reasons.value_counts().items())
            text = f"From {since:{MINUTE}}, {len(reasons)} of the {total} readings of {name} had to be set aside"
            yield Finding("sensor", (name,), since, f"{text}: {counts}. Check the sensor.")


def _explain_upset(upset: Upset, diagnosis: Diagnosis, problem: Problem) -> Finding:
    """Tell of a likely upset, and of the less likely ones that would explain the same."""
    describe = partial(problem.system.describe_upset, problem.model)
    since = problem.to_times(np.array([upset.onset]))[0]
    text = tell_upset(since, describe(upset), upset.probability)
    for rival in rank(diagnosis.upsets):
        if rival.probability <= LIKELY and abs(rival.onset - upset.onset) < _RIVAL_DAYS:
            text += f" It may also be that {describe(rival)} ({format_chance(rival.probability)})."
    if upset.cause == "sensor":
        meters = tuple(name for name, output in get_plant(problem).sensor_outputs.items() if output in GAS_FLOWS)
        return Finding("sensor", (upset.subject,) if upset.subject else meters, since, text)
    if upset.cause == "feed":
        return Finding("feed", (upset.subject,), since, text)
    return Finding("upset", (upset.cause,), since, text)


def _describe_mismatch(fit: Estimate) -> str | None:
    """Say in which values the readings have clearly moved away from the plant file, other than the kinetics."""
    table = fit.parameters[~fit.parameters.index.map(get_local_name).isin(KINETICS)]
    sigmas = (table["value"] - table["prior"]).abs() / table["std"]
    far = table.loc[sigmas[sigmas > _MISMATCH_SIGMAS].sort_values(ascending=False).index]
    values = [f"{name} is {row['value']:.3g} and not {row['prior']:.3g}" for name, row in far.iterrows()]
    return (
        f"The plant differs from its file: {join_words(values, 6)}. The estimate allows for that." if values else None
    )


def _explain_misfit(missed: pd.DataFrame, sensor_count: int) -> Finding:
    """Explain the sensors that no upset puts right. One among good ones is likelier at fault than the model."""
    names = tuple(map(str, missed.index))
    since = missed["since"].min()
    ratio = f"by up to {missed['NIS'].iloc[0] ** 0.5:.1f} times the"
    if missed["white"].all():
        text = (
            f"From {since:{MINUTE}}, {join_words(names, 6)} {'scatter' if names[1:] else 'scatters'} {ratio} error "
            "that the plant file states, without any pattern. Check the sensor, or raise its std."
        )
        return Finding("sensor", names, since, text)
    text = f"From {since:{MINUTE}}, the model keeps missing {join_words(names, 6)} for long stretches, {ratio} "
    if len(names) == 1 < sensor_count:
        text += "expected error. It follows the other sensors, so this one may drift or stick."
        return Finding("sensor", names, since, text)
    text += "expected error. No upset explains that: the model or the plant file lacks something."
    return Finding("model", names, since, text)


def _find_blamed(checks: Mapping[str, Checks], distances: Distances, is_log_sound: bool) -> list[str]:
    """Return the methods that fail their own checks.

    A faulty log drags every method off its readings, so then only broken physics counts. A slight breach of the physics
    only settles a difference, and not one with a method that is plainly at fault or is the odd one out.
    """
    plain = {name for name, check in checks.items() if check.physics.is_broken or (is_log_sound and len(check.missed))}
    if not is_log_sound:
        return [name for name in checks if name in plain]
    explained = plain or {find_odd_method(distances) or ""}
    disputed = {name for pair, d in distances.items() if d.far and explained.isdisjoint(pair) for name in pair}
    return [
        name
        for name, check in checks.items()
        if name in plain or (name in disputed | explained and not check.physics.holds)
    ]


def _find_left_out(checks: Mapping[str, Checks], blamed: list[str]) -> dict[str, str]:
    """Return why each method that may not be fused is left out."""
    reasons = {}
    for name, check in checks.items():
        if not check.is_aligned:
            reasons[name] = "its time stamps are not the log's"
        elif not check.is_complete:
            reasons[name] = "it does not state every uncertainty"
        elif name in blamed:
            reasons[name] = "it failed a check"
    causal = [name for name, check in checks.items() if name not in reasons and check.result.is_causal]
    if len(reasons) + len(causal) < len(checks):
        reasons |= dict.fromkeys(causal, "it is causal, and is never fused with whole-record estimates")
    return reasons


def _blame(check: Checks, plant: Plant, since: pd.Timestamp, text: str) -> Finding:
    advice = _describe_other_plant(check, plant) or "Check its plant file and its settings."
    return Finding("estimator", (check.result.name,), since, f"{text} {advice}")


def _explain_pair(names: tuple[str, str], distance: Distance) -> Finding:
    text = (
        f"{join_words(names)} differ {_describe_distance(distance)}. Both fit the readings and the balances, so the "
        "log leaves this more open than their bands say. A longer log or a lab analysis would tell."
    )
    return Finding("methods", names, distance.since, text)


def _describe_failures(check: Checks) -> tuple[str, pd.Timestamp]:
    """Return the checks that a method fails, as the rest of a sentence about it, and when the first began."""
    failures = []
    times = []
    if len(check.missed):
        failures.append(f"misses {join_words(map(str, check.missed.index))}")
        times.append(check.missed["since"].min())
    if far := check.physics.distance.far:
        origin = "a re-simulation" if check.result.fit else "its own states"
        failures.append(f"departs from {origin} in {join_words(map(explain_name, far), 3)}")
        times.append(check.physics.distance.since)
    if balances := [f"{name} ({abs(share):.0f}%)" for name, share in check.physics.open_balances["gradual"].items()]:
        failures.append(f"does not balance {join_words(balances)}")
    return "; it ".join(failures), min(times, default=check.result.table.index[0])


def _describe_distance(distance: Distance) -> str:
    quantities = join_words(map(explain_name, distance.far), 3)
    return (
        f"in {quantities}, by up to {distance.lasting.iloc[0]:.0f} standard deviations, from {distance.since:{MINUTE}}"
    )


def _describe_other_plant(check: Checks, plant: Plant) -> str | None:
    """Say where a method's plant differs from the one that it is held against, if it does."""
    fit = check.result.fit
    keys = list(_find_differences(get_plant(fit.problem).model_dump(), plant.model_dump())) if fit else []
    return f"{check.result.name} was given another plant: see {join_words(keys, 3)}." if keys else None


def _find_differences(first: Any, second: Any, keys: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the dotted key of each value in which two nested tables differ."""
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _find_differences(first.get(key), second.get(key), (*keys, key))
    elif first != second:
        yield ".".join(keys)
