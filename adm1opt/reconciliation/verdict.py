"""From the checks to a verdict, and to the methods that may be fused."""

from collections.abc import Mapping
from typing import NamedTuple

from adm1opt.digester.system import get_plant
from adm1opt.inference.problem import Problem
from adm1opt.reconciliation import findings
from adm1opt.reconciliation.audit import Audit
from adm1opt.reconciliation.disagreement import Distance, odd_one
from adm1opt.reconciliation.examination import Checks
from adm1opt.reconciliation.findings import Finding, listed, when


class Verdict(NamedTuple):
    """`findings` have the likeliest cause first. `left_out` says of each method that is not fused why not."""

    findings: list[Finding]
    notes: list[str]
    fused: list[str]
    left_out: dict[str, str]


def judged(
    audit: Audit,
    problem: Problem,
    examined: Mapping[str, Checks],
    pairs: Mapping[tuple[str, str], Distance],
    faithful: list[str],
) -> Verdict:
    """`faithful` are the methods whose estimates are known to be of this plant and log."""
    found, notes = findings.of_log(audit, problem, [examined[name] for name in faithful]), []
    disputed = {name for pair, distance in pairs.items() if distance.far for name in pair}
    # A faulty log drags every method off its readings. A slight breach of the physics only settles a dispute.
    blamed = [
        name
        for name, one in examined.items()
        if one.physics.broken or (not found and (len(one.missed) or (name in disputed and not one.physics.holds)))
    ]
    blamed = _fewest(blamed, examined, pairs)
    own = [findings.of_method(examined[name], get_plant(problem)) for name in blamed]
    rest = {pair: distance for pair, distance in pairs.items() if not set(pair) & set(blamed)}
    apart = {pair: distance for pair, distance in rest.items() if distance.far}
    if found:
        if apart:
            notes.append(
                f"{listed(dict.fromkeys(name for pair in apart for name in pair))} also differ from each other."
            )
        notes += [finding.text for finding in own]
    elif odd := odd_one(rest):
        found, blamed = [*own, findings.of_odd_one(examined[odd], apart, get_plant(problem))], [*blamed, odd]
    else:
        found = [*own, *(findings.of_pair(pair, distance) for pair, distance in apart.items())]
    notes += [findings.of_strain(one) for name, one in examined.items() if name not in blamed and not one.physics.holds]
    others = (findings.other_plant(one, get_plant(problem)) for name, one in examined.items() if name not in blamed)
    notes += filter(None, others)
    if not found and (drifting := [name for name, feed in get_plant(problem).feeds.items() if feed.drift]):
        notes.append(f"The plant file lets {listed(drifting)} drift, and a wrong feed record can pass for that.")
    if len(aside := audit.set_aside):
        notes.append(f"{len(aside)} faulty reading(s) were set aside in all, the first at {when(aside.index[0])}.")

    left_out = {name: reason for name, one in examined.items() if (reason := _unfit(one, name in blamed))}
    whole = [name for name, one in examined.items() if name not in left_out and not one.witness.causal]
    for name in (name for name in examined if whole and name not in left_out and name not in whole):
        left_out[name] = "it is causal, and is never fused with whole-record estimates"
    return Verdict(found, notes, [name for name in examined if name not in left_out], left_out)


def _fewest(blamed: list[str], examined: Mapping[str, Checks], pairs: Mapping[tuple[str, str], Distance]) -> list[str]:
    """Without those whose only dispute is with a method that is plainly at fault, or with the odd one out."""
    plain = {name for name in blamed if examined[name].physics.broken or len(examined[name].missed)}
    plain = plain or set(filter(None, [odd_one(pairs)]))
    left = {name for pair, distance in pairs.items() if distance.far and not plain & set(pair) for name in pair}
    return [name for name in blamed if name in plain or name in left]


def _unfit(one: Checks, blamed: bool) -> str | None:
    if not one.aligned:
        return "its time stamps are not the log's"
    if not one.complete:
        return "it does not state every uncertainty"
    return "it failed a check" if blamed else None
