"""What reconciliation gives back, and the files that it writes."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from adm1opt.digester.system import get_log, get_plant
from adm1opt.errors import SolverError
from adm1opt.files import StrPath
from adm1opt.inference.estimate import INFORMED, Estimate
from adm1opt.plant.resample import expand_rows
from adm1opt.plant.screening import group_episodes
from adm1opt.provenance import read_provenance
from adm1opt.reconciliation.audit import Audit
from adm1opt.reconciliation.disagreement import Distance
from adm1opt.reconciliation.examination import Checks
from adm1opt.reconciliation.findings import Finding, listed
from adm1opt.reconciliation.readings import tested
from adm1opt.reconciliation.witness import COMPARED, MethodResult
from adm1opt.results import ResultFolder

FORMAT = 1
FUSED, REPORT, VERDICT = "reconciled.csv", "report.html", "verdict.json"
FOLDER = ResultFolder(VERDICT, lambda old: [FUSED, REPORT, *(method["table"] for method in old["methods"].values())])
_HEADLINES = {
    "sensor": "a sensor seems to be at fault",
    "feed": "the feed record seems to be wrong",
    "model": "the model does not fit this plant",
    "estimator": "one method seems to be at fault",
    "methods": "the methods do not bear each other out",
}


@dataclass(frozen=True, eq=False, repr=False)
class Reconciliation:
    """Whether to believe some estimates, and their fusion. Print it for the verdict in words.

    Attributes:
        findings: what disagrees, the likeliest cause first.
        notes: what else a reader should know.
        left_out: for each method that was not fused, why not. That includes those that failed.
        weights: each fused method's share, by time.
        distances: for each pair of methods, `.sigmas` by time and quantity.
        reference: an estimate with the right plant, which says what the sensors can see.
        attempted: the methods that were run, or came as estimates, and so have a table to be saved.
        inputs: the files that were checked, which `save` leaves as they are.
    """

    findings: list[Finding]
    notes: list[str]
    left_out: dict[str, str]
    fused: pd.DataFrame | None
    weights: pd.DataFrame
    distances: Mapping[tuple[str, str], Distance]
    examined: Mapping[str, Checks]
    estimates: Mapping[str, Estimate]
    audit: Audit
    reference: Estimate
    limit: float
    attempted: tuple[str, ...]
    inputs: tuple[Path, ...] = ()

    @property
    def agree(self) -> bool:
        """Whether at least two methods agree with each other and with the readings, and none breaks the physics."""
        return not self.findings

    @property
    def headline(self) -> str:
        if self.findings:
            return f"Do not rely on this estimate as it stands: {_HEADLINES[self.findings[0].cause]}."
        if len(names := [name for name, one in self.examined.items() if one.complete]) < 2:
            return "The estimate agrees with the readings."
        return f"The methods agree: {listed(names, 6)} fit each other and the readings."

    @cached_property
    def table(self) -> pd.DataFrame:
        """The fused result table, with `agree` and each method's weight."""
        if self.fused is None:
            raise SolverError(f"{self.reference.problem.source}: no estimate could be fused")
        return self.fused.assign(agree=int(self.agree)).join(self.weights.add_prefix("weight_"))

    def __getitem__(self, name: str) -> pd.Series:
        return self.table[name]

    @cached_property
    def readings(self) -> pd.DataFrame:
        """By method and sensor: the size and whiteness of its residuals or, if it is causal, its innovations."""
        return _stacked({name: one.readings for name, one in self.examined.items()})

    @cached_property
    def closure(self) -> pd.DataFrame:
        """By method and balance: the percentage missing `overall`, its `gradual` part, and what is `allowed`."""
        return _stacked({name: one.physics.closure for name, one in self.examined.items()})

    @cached_property
    def gaps(self) -> pd.Series:
        """By method: the median state's distance from a re-simulation, in percent."""
        return pd.Series({name: one.physics.gap for name, one in self.examined.items()}, dtype=float, name="gap")

    @cached_property
    def narrowing(self) -> pd.Series:
        """For each state, output and parameter: its standard deviation over what that would be without any reading."""
        return pd.concat([self.reference.narrowing[COMPARED], self.reference.parameters["narrowing"]])

    @property
    def unseen(self) -> list[str]:
        """What the readings say next to nothing about."""
        return list(self.narrowing.index[self.narrowing >= INFORMED])

    @property
    def reasons(self) -> list[str]:
        """`left_out` as sentences. One estimate alone has nothing to be left out of."""
        several = len({*self.examined, *self.left_out}) > 1
        sentences = (
            f"{name} is left out: {reason}{'.' * (reason[-1] not in '.?')}" for name, reason in self.left_out.items()
        )
        return list(sentences) if several or not self.examined else []

    def __repr__(self) -> str:
        items = [*(finding.text for finding in self.findings), *self.notes, *self.reasons]
        if self.unseen:
            items.append(f"The readings say next to nothing about {', '.join(self.unseen)}.")
        wrapped = (textwrap.fill(item, 100, initial_indent="- ", subsequent_indent="  ") for item in items)
        return "\n".join([self.headline, *wrapped])

    def to_dict(self) -> dict[str, Any]:
        """The content of `verdict.json`."""
        problem, files = self.reference.problem, file_names(self.attempted)
        methods: dict[str, dict[str, Any]] = {
            name: {
                "table": files.get(name) if name in self.estimates else None,
                "fused": name in self.weights,
                "left_out": self.left_out.get(name),
            }
            for name in dict.fromkeys([*self.attempted, *self.examined, *self.left_out])
        }
        for name, one in self.examined.items():
            figures = {"readings": _rows(one.readings), "gap": one.physics.gap, "closure": _rows(one.physics.closure)}
            methods[name] |= {"causal": one.witness.causal, **figures}
        return {
            "format": FORMAT,
            "agree": self.agree,
            "headline": self.headline,
            "findings": [finding._asdict() for finding in self.findings],
            "notes": self.notes,
            "methods": methods,
            "pairs": [
                {"methods": pair, "agree": not distance.far, "sigmas": distance.lasting.to_dict()}
                for pair, distance in self.distances.items()
            ],
            "innovations": _rows(tested(self.audit.innovations)),
            "set_aside": group_episodes(self.audit.set_aside).to_dict("records"),
            "narrowing": self.narrowing.to_dict(),
            "log": {"source": problem.source, "start": self.reference.times[0], "end": self.reference.times[-1]},
            "plant": get_plant(problem).to_dict(),
            "provenance": read_provenance(),
        }

    def page(self) -> str:
        """The report, as one self-contained HTML page."""
        from adm1opt.reports.checks import check_page

        return check_page(self)

    def save(self, folder: StrPath) -> None:
        """Write the fused table, one for each estimate, the report and the verdict, in place of an earlier check's."""
        names, log = file_names(self.attempted), get_log(self.reference.problem)
        tables = {} if self.fused is None else {FUSED: self.table}
        tables |= {file: self.estimates[name].table for name, file in names.items() if name in self.estimates}
        files = {file: expand_rows(table, log, MethodResult(file, table).causal) for file, table in tables.items()}
        FOLDER.write(folder, {**files, REPORT: self.page()}, self.to_dict(), self.inputs)


def file_names(methods: Iterable[str]) -> dict[str, str]:
    """For each method, a plain file name of its own."""
    files: dict[str, str] = {}
    for name in methods:
        stem = re.sub(r"[^\w-]+", "_", name).strip("_-")[:60] or "method"
        while f"{stem}.csv".casefold() in map(str.casefold, (FUSED, *files.values())):
            stem += "_"
        files[name] = f"{stem}.csv"
    return files


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["method"]) if tables else pd.DataFrame()


def _rows(table: pd.DataFrame) -> dict[Any, Any]:
    return table.astype(object).where(table.notna(), None).to_dict("index")
