"""What reconciliation returns, and the files that it writes."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from adm1opt.digester.condition import HealthSummary, summarise_health, summarise_tanks
from adm1opt.digester.system import get_plant
from adm1opt.errors import SolverError
from adm1opt.files import StrPath
from adm1opt.inference.bands import ALARM_PROBABILITY
from adm1opt.inference.estimate import INFORMED, Estimate
from adm1opt.inference.findings import list_at_work
from adm1opt.plant.screening import group_episodes
from adm1opt.provenance import read_provenance
from adm1opt.reconciliation.checks import Checks, assess_residuals
from adm1opt.reconciliation.comparison import Distances, MethodResult, list_compared
from adm1opt.reconciliation.diagnosis import Diagnosis
from adm1opt.reconciliation.verdict import Finding, join_words
from adm1opt.results import ResultFolder

FORMAT = 1
FUSED = "reconciled.csv"
REPORT = "report.html"
FOLDER = ResultFolder("verdict.json", lambda old: [FUSED, REPORT, *(m["table"] for m in old["methods"].values())])
_DOUBTS = {  # The causes that put the estimate itself in doubt.
    "model": "the model does not fit this plant",
    "estimator": "one method seems to be at fault",
    "methods": "the methods do not bear each other out",
}
_HEADLINES = {
    "sensor": "A sensor seems to be at fault.",
    "feed": "A feed seems to differ from its record.",
    "upset": "Something has happened that the log does not tell of.",
    **{cause: f"Do not rely on this estimate as it stands: {doubt}." for cause, doubt in _DOUBTS.items()},
}
AGREEMENT = (
    "Agreement shows that no method has gone astray in its own arithmetic. It does not show that they are right: they "
    "share their equations, their prior and the upsets that were found, so they can be wrong together in whatever no "
    "sensor sees. Only an analysis that they have not seen can show that."
)


@dataclass(frozen=True, eq=False, repr=False)
class Reconciliation:
    """Whether to believe some estimates, and their fusion. Print it for the verdict in words.

    Attributes:
        findings: what disagrees, the likeliest cause first. Each has a `cause`, `names`, `since` and its `text`.
        notes: what else a reader should know.
        left_out: why each method that was not fused is left out. That includes those that failed.
        fused: the fused result table, or None if nothing could be fused.
        weights: each fused method's share, by time.
        distances: for each pair of methods, their distance in `.sigmas`, by time and quantity.
        checks: each method's result, held against the readings and the physics.
        estimates: the estimate of each method that was run, or that came as one.
        diagnosis: the faults of the log itself.
        reference: an estimate of the right plant, which says what the sensors can see.
        limit: the FOS/TAC that `alarm_probability` is about.
        attempted: the methods that were run, or came as estimates, and so have a file name for their table.
        inputs: the files that were checked, which `save` leaves as they are.
    """

    findings: list[Finding]
    notes: list[str]
    left_out: dict[str, str]
    fused: pd.DataFrame | None
    weights: pd.DataFrame
    distances: Distances
    checks: Mapping[str, Checks]
    estimates: Mapping[str, Estimate]
    diagnosis: Diagnosis
    reference: Estimate
    limit: float
    attempted: tuple[str, ...]
    inputs: tuple[Path, ...]

    @property
    def agree(self) -> bool:
        """Whether at least two methods agree with each other and with the readings, and none breaks the physics."""
        return not self.findings

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        if self.findings:
            return _HEADLINES[self.findings[0].cause]
        if len(names := [name for name, check in self.checks.items() if check.is_complete]) < 2:
            return "The estimate agrees with the readings."
        return f"The methods agree: {join_words(names, 6)} fit each other and the readings."

    @cached_property
    def health(self) -> HealthSummary:
        """The digester's condition at the last row: a `grade` ("good", "watch" or "bad"), a `headline` and `detail`."""
        if not self._has_estimate:
            return HealthSummary("bad", "There is no estimate of the digester.", "What follows shows why.")
        plant = get_plant(self.reference.problem)
        health = summarise_health(plant, self.best_table.iloc[-1], self.limit, self._upsets_at_work)
        if health.grade == "good" and self.findings and self.findings[0].cause in _DOUBTS:
            calm = "No tank seems" if plant.tanks else "The digester seems not"
            return health._replace(grade="watch", headline=f"{calm} to be overloaded, but that is in doubt.")
        return health

    @cached_property
    def tank_health(self) -> dict[str, HealthSummary]:
        """The condition of each tank that should not be sour, by its name. It is empty without an estimate."""
        if not self._has_estimate:
            return {}
        plant = get_plant(self.reference.problem)
        return summarise_tanks(plant, self.best_table.iloc[-1], self.limit, self._upsets_at_work)

    @cached_property
    def best_table(self) -> pd.DataFrame:
        """The fused table or else the first method's, without its alarm probabilities, which may have another limit."""
        if self.fused is not None:
            return self.fused
        table = next(iter(self.checks.values())).result.table
        return table.loc[:, ~table.columns.str.endswith(ALARM_PROBABILITY)]

    @property
    def _has_estimate(self) -> bool:
        return bool(self.checks) and not any("failure" in fit.statistics for fit in self.estimates.values())

    @property
    def _upsets_at_work(self) -> list[dict[str, Any]]:
        return [upset._asdict() for upset in list_at_work(self.diagnosis.upsets, self.reference.problem.times[-1])]

    @property
    def caveats(self) -> list[str]:
        """What the agreement of several methods does and does not show, if they agree."""
        return [AGREEMENT] if self.agree and len(self.checks) > 1 else []

    @cached_property
    def table(self) -> pd.DataFrame:
        """The fused result table, with `agree` and each method's weight. Without one it raises `SolverError`."""
        if self.fused is None:
            raise SolverError(f"{self.reference.problem.source}: no estimate could be fused")
        return self.fused.assign(agree=int(self.agree)).join(self.weights.add_prefix("weight_"))

    def __getitem__(self, name: str) -> pd.Series:
        """Return a column of `table`."""
        return self.table[name]

    @cached_property
    def readings(self) -> pd.DataFrame:
        """By method and sensor: the size and whiteness of its residuals or, if it is causal, its innovations."""
        return _stack({name: check.readings for name, check in self.checks.items()})

    @cached_property
    def closure(self) -> pd.DataFrame:
        """By method and balance: the percentage missing `overall`, its `gradual` part, and what is `allowed`."""
        return _stack({name: check.physics.closure for name, check in self.checks.items()})

    @cached_property
    def gaps(self) -> pd.Series:
        """By method: the median state's distance from a re-simulation, in percent."""
        return pd.Series({name: check.physics.gap for name, check in self.checks.items()}, dtype=float, name="gap")

    @cached_property
    def narrowing(self) -> pd.Series:
        """For each state, output and parameter: its standard deviation over what that would be without any reading."""
        return pd.concat(
            [self.reference.narrowing[list_compared(self.reference.values)], self.reference.parameters["narrowing"]]
        )

    @property
    def unseen(self) -> list[str]:
        """The quantities about which the readings say next to nothing."""
        return list(self.narrowing.index[self.narrowing >= INFORMED])

    @property
    def reasons(self) -> list[str]:
        """`left_out` as sentences. A single estimate that was checked has nothing to be left out of."""
        if self.checks and len({*self.checks, *self.left_out}) == 1:
            return []
        sentences = [f"{name} is left out: {reason}" for name, reason in self.left_out.items()]
        return [text if text[-1] in ".?" else f"{text}." for text in sentences]

    def __repr__(self) -> str:
        items = [*(finding.text for finding in self.findings), *self.notes, *self.reasons, *self.caveats]
        if self.unseen:
            items.append(f"The readings say next to nothing about {', '.join(self.unseen)}.")
        wrapped = (textwrap.fill(item, 100, initial_indent="- ", subsequent_indent="  ") for item in items)
        return "\n".join([self.health.headline, self.headline, *wrapped])

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `verdict.json`: the findings, every figure of the checks, and the plant."""
        problem = self.reference.problem
        files = self._table_files
        methods: dict[str, dict[str, Any]] = {
            name: {"table": files.get(name), "fused": name in self.weights, "left_out": self.left_out.get(name)}
            for name in (*self.attempted, *self.checks, *self.left_out)
        }
        for name, check in self.checks.items():
            methods[name].update(
                causal=check.result.is_causal,
                readings=_to_rows(check.readings),
                gap=check.physics.gap,
                closure=_to_rows(check.physics.closure),
            )
        return {
            "format": FORMAT,
            "agree": self.agree,
            "headline": self.headline,
            "health": self.health._asdict(),
            "tanks": {tank: health._asdict() for tank, health in self.tank_health.items() if tank},
            "findings": [finding._asdict() for finding in self.findings],
            "notes": self.notes,
            "methods": methods,
            "pairs": [
                {"methods": pair, "agree": not distance.far, "sigmas": distance.lasting.to_dict()}
                for pair, distance in self.distances.items()
            ],
            "innovations": _to_rows(assess_residuals(self.diagnosis.innovations)),
            "set_aside": group_episodes(self.diagnosis.set_aside).to_dict("records"),
            "narrowing": self.narrowing.to_dict(),
            "log": {"source": problem.source, "start": self.reference.times[0], "end": self.reference.times[-1]},
            "plant": get_plant(problem).to_dict(),
            "provenance": read_provenance(),
        }

    def page(self) -> str:
        """Return the report, as one self-contained HTML page."""
        from adm1opt.reconciliation.page import render_page  # Matplotlib is slow to import.

        return render_page(self)

    def save(self, folder: StrPath) -> None:
        """Write the fused table, one for each estimate, the report and the verdict, in place of an earlier check's.

        Args:
            folder: where they go. It is made if need be.

        Raises:
            InputError: if the folder cannot be written, or a file that no earlier check left there is in the way.
        """
        tables = {} if self.fused is None else {FUSED: self.table}
        tables |= {file: self.estimates[name].table for name, file in self._table_files.items()}
        system = self.reference.problem.system
        files = {file: system.expand_rows(table, MethodResult(file, table).is_causal) for file, table in tables.items()}
        FOLDER.write(folder, {**files, REPORT: self.page()}, self.to_dict(), self.inputs)

    @property
    def _table_files(self) -> dict[str, str]:
        return {name: file for name, file in make_file_names(self.attempted).items() if name in self.estimates}


def make_file_names(methods: Iterable[str]) -> dict[str, str]:
    """Return a plain file name for each method. No two are alike, even where case does not count."""
    files: dict[str, str] = {}
    for name in methods:
        stem = re.sub(r"[^\w-]+", "_", name).strip("_-")[:60] or "method"
        while f"{stem}.csv".casefold() in map(str.casefold, (FUSED, *files.values())):
            stem += "_"
        files[name] = f"{stem}.csv"
    return files


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["method"]) if tables else pd.DataFrame()


def _to_rows(table: pd.DataFrame) -> dict[Any, Any]:
    """Return a table's rows by their labels, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("index")
