"""A study's runs as tables, and the files that it writes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import STATES, STATES_BY_BLOCK
from adm1opt.files import StrPath
from adm1opt.provenance import read_provenance
from adm1opt.results import ResultFolder
from adm1opt.studies.design import Study
from adm1opt.studies.jobs import PERIODS, SCORED, RunRecord
from adm1opt.studies.wins import compute_win_rates, draw_conclusions
from adm1opt.twins.score import balanced_accuracy

FORMAT = 1
FILES = ("summary.csv", "runs.csv", "nrmse.csv", "wins.csv", "report.html")
FOLDER = ResultFolder("study.json", lambda old: FILES)
_GROUPS = {
    "overall": STATES,
    "without_charge_balance": [name for name in STATES if name not in STATES_BY_BLOCK["charge_balance"]],
    **STATES_BY_BLOCK,
}
_FIGURES = ["fos_tac_rmse", "coverage", "coverage_1sigma", "NIS", "seconds"]
_ENTRY = ["setting", "candidate"]


class Example(NamedTuple):
    """One run, with the tables `table`, `truth`, `readings` and `parameters`."""

    setting: str
    candidate: str
    seed: int
    tables: dict[str, pd.DataFrame]


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """The outcome of a study. Print it for the verdict and the main table.

    Attributes:
        design: the study.
        records: what each run left, by setting, candidate and seed.
        resumed: how many runs were found finished.
    """

    design: Study
    records: Mapping[tuple[str, str, int], RunRecord]
    resumed: int

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run: its figures or its `error`, a digest of its `world`, and the code that made it."""
        points = {point.label: point for point in self.design.points}
        rows = []
        for (label, name, seed), record in self.records.items():
            point = points[label]
            row: dict[str, Any] = {"kind": point.candidates[name].kind, "mode": point.setup.get_mode(seed)}
            row |= {key: record.get("figures", {}).get(key, np.nan) for key in _FIGURES}
            row |= {key: record.get(key) for key in ("error", "world")}
            rows.append(row | {key: record.get("provenance", {}).get(key) for key in ("commit", "dirty", "source")})
        index = pd.MultiIndex.from_tuples(list(self.records), names=[*_ENTRY, "seed"])
        table = pd.DataFrame(rows, index).astype(dict.fromkeys(_FIGURES, float))
        errors = self._errors["overall"].unstack("period").reindex(index, columns=list(PERIODS))
        errors.columns = ["overall", "transient", "steady", "second_half"]
        errors["without_charge_balance"] = self._errors["without_charge_balance"].xs("all", level="period")
        return pd.concat([table[["kind", "mode"]], errors, table.loc[:, _FIGURES[0] :]], axis=1)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each setting and candidate: means over the runs that did not fail, and their median CPU seconds."""
        groups = self.runs.groupby(_ENTRY, sort=False)
        table = groups.agg(kind=("kind", "first"), runs=("kind", "size"), failed=("error", "count"))
        table = table.join(groups[list(self.runs.loc[:, "overall":"NIS"].columns)].mean())
        alarms: dict[Any, Any] = defaultdict(lambda: np.zeros((2, 2)))
        for (label, name, _), record in self.records.items():
            alarms[label, name] += record.get("alarms", 0)
        # The balanced accuracy needs rows on both sides of the limit.
        accuracy = [balanced_accuracy(alarms[key]) if alarms[key].sum(axis=1).all() else np.nan for key in table.index]
        return table.assign(alarm_accuracy=accuracy, seconds=groups["seconds"].median())

    @cached_property
    def nrmse(self) -> pd.DataFrame:
        """By setting, candidate and period: the mean NRMSE in % of each block's median state, and of each state."""
        return self._errors.groupby([*_ENTRY, "period"], sort=False).mean()

    @cached_property
    def wins(self) -> pd.DataFrame:
        """How often one candidate or setting beat another in the same world, with a 95% interval."""
        return compute_win_rates(self.runs)

    @cached_property
    def verdict(self) -> list[str]:
        """The outcome in words."""
        return draw_conclusions(self.summary, self.wins)

    def examples(self) -> Iterator[Example]:
        """Yield the first seed's runs beside their truth, those of the most accurate candidates first."""
        seed = self.design.seeds[0]
        for label, name in self.summary.sort_values(["failed", "overall"], kind="stable").index:
            if stored := self.records[label, name, seed].get("example"):
                tables = {key: pd.DataFrame(**table) for key, table in stored.items()}
                for key in tables.keys() - {"parameters"}:
                    tables[key].index = pd.to_datetime(tables[key].index)
                yield Example(label, name, seed, tables)

    def __repr__(self) -> str:
        table = self.summary[["failed", "overall", "fos_tac_rmse", "coverage", "alarm_accuracy", "seconds"]]
        if len(self.design.points) == 1:
            table = table.droplevel("setting")
        return "\n".join([*self.verdict, "", table.to_string(float_format="{:.3g}".format, na_rep="")])

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `study.json`: the file, what it came to at each point, the seeds and the provenance."""
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "study": self.design.data,
            "seeds": list(self.design.seeds),
            "points": [
                {"swept": point.values, "settings": point.settings.model_dump(), "setup": point.setup.to_dict()}
                for point in self.design.points
            ],
            "provenance": read_provenance(),
        }

    def page(self) -> str:
        """Return the report, as one self-contained HTML page."""
        from adm1opt.studies.page import render_page  # Matplotlib is slow to import.

        return render_page(self)

    def save(self, folder: StrPath) -> None:
        """Write the four tables, the report and `study.json`, in place of an earlier study's.

        Args:
            folder: where they go. It is made if need be.

        Raises:
            InputError: if the folder cannot be written, or a file that no earlier study left there is in the way.
        """
        contents: list[pd.DataFrame | str] = [self.summary, self.runs, self.nrmse, self.wins, self.page()]
        FOLDER.write(folder, dict(zip(FILES, contents, strict=True)), self.to_dict())

    @cached_property
    def _errors(self) -> pd.DataFrame:
        """The NRMSE for each run and period. A block has one only if all its states have one."""
        missing = [np.nan] * len(SCORED)
        rows = {
            (*run, p): record.get("nrmse", {}).get(p, missing) for run, record in self.records.items() for p in PERIODS
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=[*_ENTRY, "seed", "period"])
        states = pd.DataFrame(np.array(list(rows.values()), dtype=float), index, SCORED)
        blocks = {name: states[list(members)].median(axis=1, skipna=False) for name, members in _GROUPS.items()}
        return pd.DataFrame(blocks).join(states)
