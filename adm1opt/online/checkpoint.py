"""All that a run holds, and the file that keeps it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from adm1opt.archive import Archive, Record
from adm1opt.arguments import check_type
from adm1opt.dae.data import Readings
from adm1opt.digester.migration import BeliefConverter, is_released_layout
from adm1opt.digester.setup import LEAD
from adm1opt.digester.system import DigesterSystem
from adm1opt.digester.unknowns import build_estimation_model, build_plain_model
from adm1opt.errors import InputError
from adm1opt.files import StrPath
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.model import Model
from adm1opt.inference.records import RECORDS, check_axis_names, list_axis_names
from adm1opt.inference.system import System
from adm1opt.online.feeder import Feeder
from adm1opt.online.journal import Journal
from adm1opt.online.migration import OLD_RECORDS, convert_state, has_old_bank
from adm1opt.online.protocol import OnlineMethod
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import migrate_plant
from adm1opt.plant.tail import RetainedRows


@dataclass(frozen=True)
class RunConfig:
    """What is fixed when a run starts.

    Attributes:
        first, zone: the time of day 0 in ISO 8601 and the name of its time zone, as far as the run has them.
        late: the days that a reading may be late.
        opening: the first day's readings, from which a plant's model is built.
        prior, start: the belief before the first row, and its day.
    """

    first: str | None
    zone: str | None
    late: float
    opening: Readings
    prior: Gaussian
    start: float = -LEAD


@dataclass(frozen=True)
class RunHistory:
    """What a run has been told, and what it has worked out.

    Attributes:
        states: the estimator's, at some rows: the last, ever fewer before it, and one from before any late reading.
        reports: those since the row before the last.
    """

    journal: Journal
    states: tuple[Any, ...]
    reports: tuple[StepReport, ...]


_FILE = Archive("checkpoint", 3)
_FREE = ("max_", "thorough")  # The settings that may change while a run goes on.
_SCHEMA = (
    *RECORDS,
    *OLD_RECORDS,
    Record("Basis", RunConfig, "first zone late opening prior start"),
    Record("Done", RunHistory, "journal states reports"),
    Record("Journal", Journal, "feeder readings times waiting start"),
    Record("Feeder", Feeder, "schedule row waiting told:last_told renewal"),
    Record("Kept", RetainedRows, "columns instants values"),
)


@dataclass(frozen=True)
class Checkpoint:
    """A run as data. `retained` are the latest rows of the files that are being followed."""

    estimator: OnlineMethod
    model: Model
    system: System
    config: RunConfig
    history: RunHistory
    retained: tuple[RetainedRows, ...] = ()

    def write(self, path: StrPath) -> None:
        """Write the checkpoint file. A plant is stored in it, but a user's own model is code, and is not."""
        content = {
            "method": self.estimator.method,
            "settings": _get_stored_settings(self.estimator),
            "unsaved": list(_get_code_settings(self.estimator)),
            "names": list_axis_names(self.model),
            "basis": self.config,
            "done": self.history,
            "kept": self.retained,
        }
        if isinstance(self.system, DigesterSystem):
            content["plant"] = self.system.plant.to_dict()
        else:
            content["rel_std"] = [channel.rel_std for channel in self.system.controls.values()]
        _FILE.write(path, content, (*_SCHEMA, *self.estimator.records))

    @classmethod
    def read(
        cls, path: StrPath, get_class: Callable[[str], Any], given: Mapping[str, Any], model: Model | None
    ) -> Self:
        """Read a checkpoint file.

        Args:
            get_class: gives the estimator's class for a method's name.
            given: the settings that can run code, which no file holds.
            model: the model, if the run is not a plant's.
        """
        with _FILE.open(path, lambda method: (*_SCHEMA, *get_class(method).records)) as saved:
            kind = get_class(saved["method"])
            if surplus := given.keys() - {field.name for field in fields(kind) if field.metadata.get("runs_code")}:
                raise InputError(f"{path}: resume takes no {min(surplus)} for {kind.method}")
            if lacking := set(saved.get("unsaved", ())) - given.keys():
                raise InputError(
                    f"{path}: its run had {min(lacking)}, which no file holds; give the same, or None to `resume`"
                )
            estimator = kind(**saved["settings"], **given)
            system: System
            if "plant" in saved:
                if model is not None:
                    raise InputError(f"{path}: is of a plant's run, so resume takes no model")
                plant = (migrate_plant if saved["format"] == 1 else Plant.from_dict)(saved["plant"], source=str(path))
                model = _build_model(plant, estimator, saved, path)
                system = DigesterSystem.from_plant(plant)
            else:
                model = check_type(
                    model, f"{path}: no file holds a model of your own, so the model given to resume", Model
                )
                model.check_equations()
                check_axis_names(saved["names"], model, path)
                system = System.from_model(model, np.array(saved["rel_std"]))
                if has_old_bank((states := saved["done"].states)[0]):
                    saved["done"] = replace(saved["done"], states=tuple(convert_state(s, model) for s in states))
            return cls(estimator, model, system, saved["basis"], saved["done"], saved.get("kept", ()))

    @classmethod
    def read_matching(cls, path: StrPath, estimator: OnlineMethod, plant: Plant, late: float, advice: str) -> Self:
        """Read a checkpoint that must be of this plant and of this estimator, but for its limits on effort.

        Raises:
            InputError: if it is of another. The message ends with the `advice`.
        """

        def get_class(method: str) -> type:
            if method != estimator.method:
                raise InputError(f"{path}: is of a run with the method {method}; {advice}")
            return type(estimator)

        old = cls.read(path, get_class, _get_code_settings(estimator), None)
        assert isinstance(old.system, DigesterSystem)
        if old.system.plant == (migrated := migrate_plant(plant.to_dict(), plant.source)):  # It began in format 1.
            plant = migrated
        stored = _get_stored_settings(old.estimator) | {"plant": old.system.plant}
        given = _get_stored_settings(estimator) | {"plant": plant}
        if changed := [name for name in stored if stored[name] != given[name] and not name.startswith(_FREE)]:
            raise InputError(f"{path}: is of a run with another {changed[0]}; {advice}")
        config = replace(old.config, late=late)
        return replace(old, estimator=estimator, system=DigesterSystem.from_plant(plant), config=config)


def _build_model(plant: Plant, estimator: Any, saved: dict[str, Any], path: StrPath) -> Model:
    """Build the model of a plant's run, and convert what an earlier format has `saved` of its filters."""
    config, history, names = saved["basis"], saved["done"], saved.get("names", {})
    build = build_plain_model if is_released_layout(names) else build_estimation_model
    model = build(plant, config.opening)
    if not has_old_bank(history.states[0]):
        check_axis_names(names, model, path)
        return model
    converter = BeliefConverter(model, estimator.build_model(plant, config.opening))
    states = tuple(convert_state(state, converter.model, converter.convert_belief) for state in history.states)
    reports = tuple(replace(report, moments=converter.convert_moments(report.moments)) for report in history.reports)
    saved["done"] = replace(history, states=states, reports=reports)
    saved["basis"] = replace(config, prior=converter.convert_belief(config.prior))
    return converter.model


def _get_code_settings(estimator: OnlineMethod) -> dict[str, Any]:
    """Return the settings that can run code and are in use."""
    names = [field.name for field in fields(estimator) if field.metadata.get("runs_code")]
    return {name: value for name in names if (value := getattr(estimator, name))}


def _get_stored_settings(estimator: OnlineMethod) -> dict[str, Any]:
    """Return the settings that a checkpoint holds."""
    names = {field.name for field in fields(estimator) if field.compare and not field.metadata.get("runs_code")}
    return {name: getattr(estimator, name) for name in sorted(names)}
