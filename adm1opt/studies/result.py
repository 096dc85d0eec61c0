"""A study's runs as tables, and the files that it writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import STATES, STATES_BY_BLOCK
from adm1opt.arrays import Array
from adm1opt.files import StrPath
from adm1opt.provenance import read_provenance
from adm1opt.results import ResultFolder
from adm1opt.studies.design import Study
from adm1opt.studies.runs import SCORED, Record
from adm1opt.studies.wins import conclusions, win_rates
from adm1opt.twins.score import balanced_accuracy

FORMAT = 1
FILES = ("summary.csv", "runs.csv", "nrmse.csv", "wins.csv", "report.html")
FOLDER = ResultFolder("study.json", lambda old: FILES)
PERIODS = ("all", "transient", "steady", "second half")
GROUPS = {
    "overall": STATES,
    "without_charge_balance": tuple(name for name in STATES if name not in STATES_BY_BLOCK["charge_balance"]),
    **STATES_BY_BLOCK,
}
_MADE = ["commit", "dirty", "source"]
_ARM = ["setting", "candidate"]
_FIGURES = ["fos_tac_rmse", "coverage", "coverage_1sigma", "NIS"]


class Example(NamedTuple):
    """One run's course, beside its truth."""

    setting: str
    candidate: str
    seed: int
    tables: dict[str, pd.DataFrame]


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """Print it for the verdict and the main table.

    Attributes:
        records: by setting, candidate and seed.
        resumed: how many runs were found finished.
    """

    design: Study
    records: Mapping[tuple[str, str, int], Record]
    resumed: int

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run: its figures or its `error`, a digest of its `world`, and the code that made it."""
        points, rows = {point.label: point for point in self.design.points}, []
        for (label, name, seed), record in self.records.items():
            made = record.get("provenance", {})
            row = {"kind": points[label].candidates[name].kind, "mode": points[label].setup.mode(seed)}
            rows.append(row | record.get("figures", {}) | {key: record.get(key) for key in ("error", "world")})
            rows[-1] |= {key: made.get(key) for key in _MADE}
        table = pd.DataFrame(rows, self._index)
        overall = self._errors["overall"].unstack("period").reindex(self._index)[list(PERIODS)]
        errors = overall.set_axis(["overall", "transient", "steady", "second_half"], axis=1)
        errors["without_charge_balance"] = self._errors["without_charge_balance"].xs("all", level="period")
        figures = table.reindex(columns=[*_FIGURES, "seconds"]).astype(float)
        return pd.concat([table[["kind", "mode"]], errors, figures, table[["error", "world", *_MADE]]], axis=1)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each setting and candidate: means over the runs that did not fail, and their median CPU seconds."""
        groups, counts = self.runs.groupby(_ARM, sort=False), dict[Any, Any]()
        for (label, name, _), record in self.records.items():
            if "alarms" in record:
                counts[label, name] = counts.get((label, name), 0) + np.array(record["alarms"])
        table = groups.agg(kind=("kind", "first"), runs=("kind", "size"), failed=("error", "count"))
        table = table.join(groups[list(self.runs.loc[:, "overall":"NIS"].columns)].mean())
        table["alarm_accuracy"] = [_accuracy(counts.get(arm)) for arm in table.index]
        return table.assign(seconds=groups["seconds"].median())

    @cached_property
    def nrmse(self) -> pd.DataFrame:
        """By setting, candidate and period: the mean NRMSE in % of each block's median state, and of each state."""
        return self._errors.groupby([*_ARM, "period"], sort=False).mean()

    @cached_property
    def wins(self) -> pd.DataFrame:
        """How often one beat another in the same world, with a 95% interval."""
        return win_rates(self.runs)

    @cached_property
    def verdict(self) -> list[str]:
        """The outcome in words."""
        return conclusions(self.summary, self.wins)

    def examples(self) -> Iterator[Example]:
        """The first seed's runs, those of the most accurate candidates first."""
        seed = self.design.seeds[0]
        for label, name in self.summary.sort_values(["failed", "overall"], kind="stable").index:
            if stored := self.records[label, name, seed].get("example"):
                tables = {key: pd.DataFrame(**table) for key, table in stored.items()}
                for key in tables.keys() - {"parameters"}:
                    tables[key].index = pd.to_datetime(tables[key].index)
                yield Example(label, name, seed, tables)

    def __repr__(self) -> str:
        shown = self.summary[["failed", "overall", "fos_tac_rmse", "coverage", "alarm_accuracy", "seconds"]]
        shown = shown if len(self.design.points) > 1 else shown.droplevel("setting")
        return "\n".join([*self.verdict, "", shown.to_string(float_format="{:.3g}".format, na_rep="")])

    def to_dict(self) -> dict[str, Any]:
        """The content of `study.json`: the file, what it came to at each point, the seeds and the provenance."""
        points = [
            {"swept": one.values, "settings": one.settings.model_dump(), "setup": one.setup.described()}
            for one in self.design.points
        ]
        told = {"verdict": self.verdict, "study": self.design.data, "seeds": list(self.design.seeds), "points": points}
        return {"format": FORMAT, **told, "provenance": read_provenance()}

    def page(self) -> str:
        """The report, as one self-contained HTML page."""
        from adm1opt.reports.studies import study_page

        return study_page(self)

    def save(self, folder: StrPath) -> None:
        """Write the four tables, the report and `study.json`, in place of an earlier study's."""
        contents: list[pd.DataFrame | str] = [self.summary, self.runs, self.nrmse, self.wins, self.page()]
        FOLDER.write(folder, dict(zip(FILES, contents, strict=True)), self.to_dict())

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_tuples(list(self.records), names=[*_ARM, "seed"])

    @cached_property
    def _errors(self) -> pd.DataFrame:
        """For each run and period. A block has a figure only if all its states have one."""
        none = [np.nan] * len(SCORED)
        rows = [record.get("nrmse", {}).get(period, none) for record in self.records.values() for period in PERIODS]
        places = [(*place, period) for place in self.records for period in PERIODS]
        index = pd.MultiIndex.from_tuples(places, names=[*self._index.names, "period"])
        each = pd.DataFrame(np.array(rows, dtype=float), index, SCORED)
        blocks = {name: each[list(states)].median(axis=1, skipna=False) for name, states in GROUPS.items()}
        return pd.concat([pd.DataFrame(blocks), each], axis=1)


def _accuracy(counts: Array | None) -> float:
    """It takes rows on both sides of the limit."""
    return balanced_accuracy(counts) if counts is not None and counts.sum(axis=1).all() else np.nan
