"""Turn the settings at one point of a study into its plants, and into the world and the log of each seed."""

import zlib
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.arrays import Array, Float
from adm1opt.errors import check_names
from adm1opt.files import read_shipped
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import PLANT_QUANTITIES
from adm1opt.schema.documents import prefix_errors
from adm1opt.schema.sections import Sensor
from adm1opt.studies.settings import NEVER, SensorNoise, SensorType, StudySettings
from adm1opt.twins.mismatch import draw_calibration, draw_true_plant
from adm1opt.twins.world import DAY, SUBSTEPS, World, WorldSettings

_draw_world = lru_cache(maxsize=4)(World.draw)  # A worker runs one candidate after another in the same world.


@dataclass(frozen=True)
class Setup:
    """An experiment, but for its seed.

    Attributes:
        nominal: the plant for which worlds are drawn. It has no sensors.
        true: the plant that runs in those worlds. It is the nominal one with the study's mismatch.
        metered: the plant whose sensors and scales write the log.
        assumed: the plant file that the estimators get.
        world_settings, modes: how worlds are drawn. The seeds take the modes in turn.
        every: the time between the readings of each sensor for which the study states one.
        correlation: that between the errors of VFA and TAC.
        limit: the FOS/TAC of the alarm.
    """

    nominal: Plant
    true: Plant
    metered: Plant
    assumed: Plant
    world_settings: WorldSettings
    modes: tuple[str, ...]
    every: dict[str, timedelta]
    correlation: float
    limit: float

    @classmethod
    def from_settings(cls, settings: StudySettings, folder: Path) -> Self:
        """Set up an experiment. A plant file is looked for in `folder`."""
        if isinstance(settings.plant, str):
            plant = Plant.load(folder / settings.plant)
        else:
            plant = Plant.from_dict(settings.plant or read_shipped("models", "benchmark_plant"), folder)
        plant = plant.with_plain_log().updated(prior=None)
        metered, every = _make_metered_plant(plant, settings)
        nominal = plant.updated(sensors=None, estimate=None)
        mismatch = settings.mismatch
        with prefix_errors("mismatch"):
            check_names(mismatch.strength, plant.feeds, "feed")
            feeds = {name: {"strength": plant.feeds[name].strength * f} for name, f in mismatch.strength.items()}
            true = nominal.with_tanks(dict.fromkeys(plant.all_tanks, mismatch.digester))
            true = true.updated(parameters=mismatch.parameters, feeds=feeds).without_conditions()
        warm_up = settings.warm_up / DAY if settings.warm_up else None
        terms = tuple((process, *item) for process, levels in mismatch.inhibition.items() for item in levels.items())
        world = WorldSettings(
            settings.days,
            settings.step,
            SUBSTEPS,
            settings.history,
            settings.kinetics_std,
            warm_up,
            terms,
            mismatch.drawn,
            mismatch.upset,
        )
        correlation = settings.titration.correlation if settings.titration else 0.0
        assumed = _make_assumed_plant(metered, settings)
        return cls(nominal, true, metered, assumed, world, settings.modes, every, correlation, settings.limit)

    def get_mode(self, seed: int) -> str:
        """Return the mode of operation of a seed's world."""
        return self.modes[seed % len(self.modes)]

    def draw_world(self, seed: int) -> World:
        """Return a seed's kinetics, feed and true states."""
        nominal, true = self.nominal, self.true
        if self.world_settings.wander:  # The world is drawn for the true plant, so that its digester lives.
            nominal = true = draw_true_plant(true, seed)
        return _draw_world(nominal, self.get_mode(seed), seed, self.world_settings, true)[0]

    def draw_log(self, seed: int) -> pd.DataFrame:
        """Return the table that is logged in a seed's world.

        Each feed and sensor has a stream of noise of its own, so a change to one leaves the others as they were.
        """
        measures = {f"sensors.{name}": sensor.measures for name, sensor in self.metered.sensors.items()}
        acids = next((key for key, quantity in measures.items() if quantity in ("VFA", "FOS")), None)

        def draw_normals(key: str, count: int) -> Float[Array, "count"]:
            normals = np.random.default_rng([seed, zlib.crc32(key.encode()), 1]).normal(size=count)
            if acids and measures.get(key) == "TAC":
                return self.correlation * draw_normals(acids, count) + np.sqrt(1 - self.correlation**2) * normals
            return normals

        metered = self.metered
        if self.world_settings.wander:
            calibrations = {
                name: draw_calibration(sensor, np.random.default_rng([seed, zlib.crc32(name.encode()), 2]))
                for name, sensor in metered.sensors.items()
            }
            metered = draw_true_plant(metered, seed).updated(sensors=calibrations)
        return self.draw_world(seed).make_log(metered, self.every, draw_normals)

    def to_dict(self) -> dict[str, Any]:
        """Return all that a run's figures depend on, besides its seed and candidate, under the keys of `study.json`."""
        return {
            "bare": self.nominal.to_dict(),
            "true": self.true.to_dict(),
            "metered": self.metered.to_dict(),
            "told": self.assumed.to_dict(),
            "nature": self.world_settings._asdict(),
            **{key: getattr(self, key) for key in ("modes", "every", "correlation", "limit")},
        }


def _make_metered_plant(plant: Plant, settings: StudySettings) -> tuple[Plant, dict[str, timedelta]]:
    """Return the plant with the study's sensors and errors, and the time between each sensor's readings."""
    types = dict(settings.sensors)
    if settings.titration:
        acids = "FOS" if "FOS" in (*types, *(sensor.measures for sensor in plant.sensors.values())) else "VFA"
        every = settings.titration.every or types.get(acids, SensorType()).every or DAY
        types |= {name: types.get(name, SensorType()).model_copy(update={"every": every}) for name in (acids, "TAC")}
    plant = _choose_sensors(plant, types, keep_existing=not settings.preset)
    changes: dict[str, dict[str, Any]] = {}
    cadences = {}
    for name, sensor in plant.sensors.items():
        stated = types.get(sensor.measures, SensorType())
        averaged = sensor.averaged if stated.averaged is None else stated.averaged
        changes[name] = {**_choose_errors(sensor, stated), "averaged": averaged}
        if isinstance(stated.every, timedelta):
            cadences[name] = stated.every
            if averaged:
                changes[name]["period"] = stated.every
    return plant.updated(sensors=changes, feeds=_state_dosing_error(plant, settings.dosing)), cadences


def _choose_sensors(plant: Plant, types: dict[str, SensorType], keep_existing: bool) -> Plant:
    """Return the plant with a sensor for each quantity in `types`, and with none for those that are never read."""
    data = plant.to_dict()
    existing = data.get("sensors", {}) if keep_existing else {}
    measured = {sensor["measures"] for sensor in existing.values()}
    added = {
        f"{name} added" if name in existing else name: {"measures": name, **_place_sensor(plant, name)}
        for name in types
        if name not in measured
    }
    unread = [name for name, stated in types.items() if stated.every == NEVER]
    sensors = {name: sensor for name, sensor in (existing | added).items() if sensor["measures"] not in unread}
    if not sensors:
        raise ValueError("sensors: no sensor is left to estimate from")
    removed = [f"{name}.{key}" for name in plant.sensors if name not in sensors for key in ("gain", "offset")]
    estimate = data.get("estimate", {}) | {"std": {n: std for n, std in plant.estimate.std.items() if n not in removed}}
    if plant.estimate.parameters is not None:
        estimate["parameters"] = [name for name in plant.estimate.parameters if name not in removed]
    return Plant.from_dict(data | {"sensors": sensors, "estimate": estimate}, source=plant.source)


def _place_sensor(plant: Plant, quantity: str) -> dict[str, str]:
    """Return where a sensor is added: on the whole plant for gas, and else at the first tank that is not sour."""
    return {"at": next(iter(plant.alarms))} if plant.tanks and quantity not in PLANT_QUANTITIES else {}


def _make_assumed_plant(plant: Plant, settings: StudySettings) -> Plant:
    """Return the metered plant with the errors and priors that the estimators are given."""
    assumed = settings.assumed
    sensors = {}
    for name, sensor in plant.sensors.items():
        errors = _choose_errors(sensor, assumed.sensors.get(sensor.measures, SensorNoise()))
        sensors[name] = {key: assumed.noise * error for key, error in errors.items()}
    estimate: dict[str, Any] = {} if assumed.drift is None else {"drift": assumed.drift}
    if std := assumed.kinetics_std or ("kinetics_std" in settings.model_fields_set and settings.kinetics_std):
        estimate["std"] = dict.fromkeys(KINETICS, std)
    with prefix_errors("assumed"):
        return plant.updated(sensors=sensors, feeds=_state_dosing_error(plant, assumed.dosing), estimate=estimate)


def _state_dosing_error(plant: Plant, error: float | None) -> dict[str, Any]:
    return {} if error is None else {name: {"rel_std": error} for name in plant.feeds}


def _choose_errors(sensor: Sensor, noise: SensorNoise) -> dict[str, float]:
    """Return a sensor's `std` and `rel_std`. If the study states either, the sensor's own no longer count."""
    if noise.std is None and noise.rel_std is None:
        return {"std": sensor.std, "rel_std": sensor.rel_std}
    return {"std": (noise.std or 0.0) * sensor.scale, "rel_std": noise.rel_std or 0.0}
