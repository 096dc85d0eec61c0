"""All that a run holds, and the file that keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from adm1opt.archive import Archive, Record
from adm1opt.dae.data import Readings
from adm1opt.errors import InputError
from adm1opt.files import StrPath
from adm1opt.inference.causal import Solve, StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.records import RECORDS
from adm1opt.online.feeder import Feeder
from adm1opt.online.journal import Journal
from adm1opt.online.protocol import UNSAVED, OnlineMethod
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import migrate_plant
from adm1opt.plant.tail import RetainedRows

_FILE = Archive("checkpoint", 2)


@dataclass(frozen=True)
class RunConfig:
    """What is settled when a run starts.

    Attributes:
        first, zone: the first row's time in ISO 8601, and the name of its time zone if it has one.
        late: the days that a reading may be late.
        opening: the readings by which the model was chosen.
    """

    first: str
    zone: str | None
    late: float
    opening: Readings
    prior: Gaussian


@dataclass(frozen=True)
class RunHistory:
    """What a run has done.

    Attributes:
        states: at some of the rows: the last, ever fewer before it, and one from before any late reading can be.
        reports: since the row before the last.
    """

    journal: Journal
    states: tuple[Any, ...]
    reports: tuple[StepReport, ...]


_SCHEMA = (
    *RECORDS,
    Record("Basis", RunConfig, "first zone late opening prior"),
    Record("Done", RunHistory, "journal states reports"),
    Record("Journal", Journal, "feeder readings times waiting"),
    Record("Feeder", Feeder, "schedule row waiting told renewal"),
    Record("Kept", RetainedRows, "columns instants values"),
    Record(
        "Report",
        StepReport,
        "time moments expected due innovations used nis lost incidents solve outside",
        walks="process_noise_std",
        widening="inflation",
    ),
    Record("Solve", Solve, "status iterations seconds window"),
)


@dataclass(frozen=True)
class Checkpoint:
    """`kept` are the latest rows of files that are being followed."""

    tracker: OnlineMethod
    plant: Plant
    basis: RunConfig
    done: RunHistory
    kept: tuple[RetainedRows, ...] = ()

    def write(self, path: StrPath) -> None:
        tracker = self.tracker
        settings = {"settings": _settings(tracker), "unsaved": [n for n in _unsaved(tracker) if getattr(tracker, n)]}
        content = {"plant": self.plant.to_dict(), "basis": self.basis, "done": self.done, "kept": self.kept}
        _FILE.write(path, {"method": tracker.method} | settings | content, (*_SCHEMA, *tracker.records))

    @classmethod
    def read(cls, path: StrPath, trackers: Callable[[str], Any], unsaved: Mapping[str, Any]) -> Self:
        """`trackers` gives a method's class, and `unsaved` are the settings that no file holds."""
        with _FILE.open(path, lambda method: (*_SCHEMA, *trackers(method).records)) as saved:
            kind = trackers(saved["method"])
            for name in unsaved.keys() - _unsaved(kind):
                raise InputError(f"{path}: resume takes no {name} for {kind.method}")
            for name in set(saved.get("unsaved", ())) - unsaved.keys():
                raise InputError(f"{path}: its run had {name}, which no file holds; give the same, or None to `resume`")
            tracker = kind(**saved["settings"], **{name: unsaved.get(name) for name in _unsaved(kind)})
            plant = (migrate_plant if saved["format"] == 1 else Plant.from_dict)(saved["plant"], source=str(path))
            return cls(tracker, plant, saved["basis"], saved["done"], saved.get("kept", ()))

    @classmethod
    def read_for(cls, path: StrPath, tracker: OnlineMethod, plant: Plant, late: float, advice: str) -> Self:
        """It must be of this estimator, but for its limits, and of this plant. `advice` ends the message if not."""

        def same(method: str) -> type:
            if method != tracker.method:
                raise InputError(f"{path}: is of a run with the method {method}; {advice}")
            return type(tracker)

        old = cls.read(path, same, {name: own for name in _unsaved(tracker) if (own := getattr(tracker, name))})
        if old.plant == (migrated := migrate_plant(plant.to_dict(), plant.source)):  # the run began in format 1
            plant = migrated
        was, given = _settings(old.tracker) | {"plant": old.plant}, _settings(tracker) | {"plant": plant}
        for name in (name for name in was if was[name] != given[name] and not name.startswith("max_")):
            raise InputError(f"{path}: is of a run with another {name}; {advice}")
        return replace(old, tracker=tracker, plant=plant, basis=replace(old.basis, late=late))


def _unsaved(tracker: Any) -> list[str]:
    return [setting.name for setting in fields(tracker) if setting.metadata == UNSAVED]


def _settings(tracker: OnlineMethod) -> dict[str, Any]:
    """Those that a checkpoint holds."""
    names = {setting.name for setting in fields(tracker) if setting.compare} - {"progress", *_unsaved(tracker)}
    return {name: getattr(tracker, name) for name in sorted(names)}
