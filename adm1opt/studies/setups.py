"""From one point's settings to the three plants of an experiment, and the logs that they give."""

import zlib
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.arrays import Array
from adm1opt.errors import check_names
from adm1opt.files import read_shipped
from adm1opt.plant.plant import Plant
from adm1opt.schema.documents import prefix_errors
from adm1opt.studies.sections import NEVER, Noise, SensorType, Settings
from adm1opt.twins.world import DAY, SUBSTEPS, World, WorldSettings


@dataclass(frozen=True)
class Setup:
    """An experiment, but for its seed.

    Attributes:
        bare, true: the plant for which worlds are drawn, and the one that runs in them. Neither has sensors.
        metered: the plant whose sensors and scales write the log.
        told: the plant file that the estimators get.
        correlation: between the errors of VFA and TAC.
    """

    bare: Plant
    true: Plant
    metered: Plant
    told: Plant
    nature: WorldSettings
    modes: tuple[str, ...]
    every: dict[str, timedelta]
    correlation: float
    limit: float

    @classmethod
    def of(cls, settings: Settings, folder: Path) -> Self:
        plain = _plant(settings, folder).with_plain_log().updated(prior=None)
        metered, every = _metered(plain, settings)
        mismatch, warm_up = settings.mismatch, settings.warm_up and settings.warm_up / DAY
        with prefix_errors("mismatch"):
            check_names(mismatch.strength, plain.feeds, "feed")
            feeds = {name: {"strength": plain.feeds[name].strength * f} for name, f in mismatch.strength.items()}
            bare = plain.updated(sensors=None, estimate=None)
            true = bare.updated(
                digester=mismatch.digester, parameters=mismatch.parameters, feeds=feeds
            ).without_conditions()
        inhibitions = tuple((process, *item) for process, own in mismatch.inhibition.items() for item in own.items())
        drawn = settings.history, settings.kinetics_std, warm_up, inhibitions
        nature = WorldSettings(settings.days, settings.step, SUBSTEPS, *drawn)  # type: ignore[arg-type]
        correlation = settings.titration.correlation if settings.titration else 0.0
        return cls(
            bare, true, metered, _told(metered, settings), nature, settings.modes, every, correlation, settings.limit
        )

    def mode(self, seed: int) -> str:
        return self.modes[seed % len(self.modes)]

    def world(self, seed: int) -> World:
        return _world(self.bare, self.true, self.mode(seed), seed, self.nature)

    def table(self, seed: int) -> pd.DataFrame:
        """Each feed and sensor has a stream of noise of its own, so a change to one leaves the others as they were."""
        measured = {f"sensors.{name}": sensor.measures for name, sensor in self.metered.sensors.items()}

        def stream(key: str, count: int) -> Array:
            return np.random.default_rng([seed, zlib.crc32(key.encode()), 1]).normal(size=count)

        def normals(key: str, count: int) -> Array:
            acids = next((other for other, quantity in measured.items() if quantity in ("VFA", "FOS")), None)
            if acids and measured.get(key) == "TAC":
                return self.correlation * stream(acids, count) + np.sqrt(1 - self.correlation**2) * stream(key, count)
            return stream(key, count)

        return self.world(seed).make_log(self.metered, self.every, normals)

    def described(self) -> dict[str, Any]:
        """All that a run's figures depend on, besides its seed and candidate."""
        plants = {name: getattr(self, name).to_dict() for name in ("bare", "true", "metered", "told")}
        return vars(self) | plants | {"nature": self.nature._asdict()}


@lru_cache(maxsize=4)
def _world(plant: Plant, true: Plant, mode: str, seed: int, nature: WorldSettings) -> World:
    return World.draw(plant, mode, seed, nature, true)[0]


def _plant(settings: Settings, folder: Path) -> Plant:
    if isinstance(settings.plant, str):
        return Plant.load(folder / settings.plant)
    return Plant.from_dict(settings.plant or read_shipped("models", "benchmark_plant"), folder)


def _metered(plant: Plant, settings: Settings) -> tuple[Plant, dict[str, timedelta]]:
    """The plant with the study's sensors and errors, and those sensors' cadences. A preset's replace its own."""
    types = dict(settings.sensors)
    if settings.titration:
        acids = "FOS" if "FOS" in (*types, *(sensor.measures for sensor in plant.sensors.values())) else "VFA"
        every = settings.titration.every or types.get(acids, SensorType()).every or DAY
        types |= {name: types.get(name, SensorType()).model_copy(update={"every": every}) for name in (acids, "TAC")}
    own = {} if settings.preset else plant.to_dict().get("sensors", {})
    measured = {sensor["measures"] for sensor in own.values()}
    sensors = own | {
        f"{name} added" if name in own else name: {"measures": name} for name in types if name not in measured
    }
    kept = {name: one for name, one in sensors.items() if types.get(one["measures"], SensorType()).every != NEVER}
    if not kept:
        raise ValueError("sensors: no sensor is left to estimate from")
    gone = tuple(f"{name}.{key}" for name in plant.sensors.keys() - kept.keys() for key in ("gain", "offset"))
    estimate = {
        "parameters": [name for name in plant.estimate.parameters if name not in gone],
        "std": {name: std for name, std in plant.estimate.std.items() if name not in gone},
    }
    data = plant.to_dict() | {"sensors": kept}
    plant = Plant.from_dict(data | {"estimate": data.get("estimate", {}) | estimate}, source=plant.source)
    changes: dict[str, dict[str, Any]] = {}
    cadences = {}
    for name, sensor in plant.sensors.items():
        kind = types.get(sensor.measures, SensorType())
        changes[name] = _errors(plant, name, kind) | {
            "averaged": sensor.averaged if kind.averaged is None else kind.averaged
        }
        if isinstance(kind.every, timedelta):
            cadences[name] = kind.every
            changes[name] |= {"period": kind.every} if changes[name]["averaged"] else {}
    return plant.updated(sensors=changes, feeds=_dosing(plant, settings.dosing)), cadences


def _told(plant: Plant, settings: Settings) -> Plant:
    assumed, sensors = settings.assumed, {}
    for name, sensor in plant.sensors.items():
        errors = _errors(plant, name, assumed.sensors.get(sensor.measures, Noise()))
        sensors[name] = {key: assumed.noise * error for key, error in errors.items()}
    estimate: dict[str, Any] = {} if assumed.drift is None else {"drift": assumed.drift}
    if std := assumed.kinetics_std or settings.kinetics_std * ("kinetics_std" in settings.model_fields_set):
        estimate["std"] = dict.fromkeys(KINETICS, std)
    with prefix_errors("assumed"):
        return plant.updated(sensors=sensors, feeds=_dosing(plant, assumed.dosing), estimate=estimate)


def _dosing(plant: Plant, error: float | None) -> dict[str, Any]:
    return {name: {"rel_std": error} for name in plant.feeds if error is not None}


def _errors(plant: Plant, name: str, noise: Noise) -> dict[str, float]:
    """A sensor's `std` and `rel_std`. If its type states either, the sensor's own no longer count."""
    sensor = plant.sensors[name]
    if noise.std is None and noise.rel_std is None:
        return {"std": sensor.std, "rel_std": sensor.rel_std}
    return {"std": (noise.std or 0.0) * sensor.scale, "rel_std": noise.rel_std or 0.0}
