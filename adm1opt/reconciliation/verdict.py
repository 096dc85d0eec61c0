"""From the checks to a verdict, and to the methods that may be fused."""

from collections.abc import Mapping
from typing import NamedTuple

from adm1opt.estimation.problem import Problem
from adm1opt.reconciliation import findings
from adm1opt.reconciliation.audit import Audit
from adm1opt.reconciliation.disagreement import Distance, odd_one
from adm1opt.reconciliation.examination import Examined
from adm1opt.reconciliation.findings import Finding, listed, when


class Verdict(NamedTuple):
    """`findings` have the likeliest cause first. `left_out` says of each method that is not fused why not."""

    findings: list[Finding]
    notes: list[str]
    fused: list[str]
    left_out: dict[str, str]


def judged(
    audit: Audit, problem: Problem, examined: Mapping[str, Examined], pairs: Mapping[tuple[str, str], Distance]
) -> Verdict:
    assert problem.plant
    found, notes = findings.of_log(audit, problem, examined), []
    # A faulty log drags every method off, so it is no evidence against any. Only the physics can then tell them apart.
    blamed = [name for name, one in examined.items() if not (one.physics.holds if found else one.sound)]
    own = [findings.of_method(examined[name], problem.plant) for name in blamed]
    rest = {pair: distance for pair, distance in pairs.items() if not set(pair) & set(blamed)}
    apart = {pair: distance for pair, distance in rest.items() if distance.far}
    if found:
        if apart:
            notes.append(
                f"{listed(dict.fromkeys(name for pair in apart for name in pair))} also differ from each other."
            )
        notes += [finding.text for finding in own]
    elif odd := odd_one(rest):
        found, blamed = [*own, findings.of_odd_one(examined[odd], apart, problem.plant)], [*blamed, odd]
    else:
        found = [*own, *(findings.of_pair(pair, distance) for pair, distance in apart.items())]
    others = (findings.other_plant(one, problem.plant) for name, one in examined.items() if name not in blamed)
    notes += filter(None, others)
    if len(spikes := audit.spikes):
        notes.append(f"{len(spikes)} wild reading(s) were set aside, the first at {when(spikes.index[0])}.")

    left_out = {name: reason for name, one in examined.items() if (reason := _unfit(one, name in blamed))}
    whole = [name for name, one in examined.items() if name not in left_out and not one.witness.causal]
    for name in (name for name in examined if whole and name not in left_out and name not in whole):
        left_out[name] = "it is causal, and is never fused with whole-record estimates"
    return Verdict(found, notes, [name for name in examined if name not in left_out], left_out)


def _unfit(one: Examined, blamed: bool) -> str | None:
    if not one.aligned:
        return "its time stamps are not the log's"
    if one.witness.spread is None:
        return "it does not state every uncertainty"
    return "it failed a check" if blamed else None
