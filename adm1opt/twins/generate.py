"""Twins: simulated runs of a plant, with a noisy log for the estimators and the truth for the scorer."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from adm1opt.adm1da.species import REPORTED, TITRATOR_OUTPUTS
from adm1opt.errors import InputError, suggest
from adm1opt.files import StrPath, make_folder, read_shipped, write_table
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.schema.units import parse_span
from adm1opt.twins.world import DAY, SUBSTEPS, Nature, World


@dataclass(frozen=True)
class Twin:
    """Estimators get `plant` and `log`, and nothing else.

    Attributes:
        table: the log as the plant would have saved it.
        truth: states and outputs by time; `transient` marks the 48 hours after each change of feed.
        kinetics: the true kinetics, as factors on the plant file's.
    """

    plant: Plant
    log: Log
    table: pd.DataFrame
    truth: pd.DataFrame
    kinetics: pd.Series

    def save(self, folder: StrPath) -> None:
        """Write `plant.toml`, `log.csv`, `truth.csv` and `kinetics.csv` into a folder.

        They replace an earlier twin's, which is known by having all four. Other files of these names are refused.
        """
        paths = [Path(folder, name) for name in ("plant.toml", "log.csv", "truth.csv", "kinetics.csv")]
        if not all(path.is_file() and not path.is_symlink() for path in paths):
            for path in filter(os.path.lexists, paths):
                raise InputError(f"{path}: would be overwritten, but is not an earlier twin's; choose another folder")
        self.plant.save(make_folder(folder) / "plant.toml")
        for name, table in {"log": self.table, "truth": self.truth, "kinetics": self.kinetics.to_frame()}.items():
            write_table(table, Path(folder, f"{name}.csv"))


def example_plant() -> Plant:
    """A farm plant with four feeds, a gas meter and analyser, a pH probe and a solids probe."""
    return Plant.from_dict(read_shipped("models", "example_plant"), source="the example plant")


def twin(
    plant: Plant,
    mode: str = "low_high",
    seed: int = 0,
    *,
    days: float = 60,
    history: str | None = None,
    step: str = "1h",
    every: Mapping[str, str] = {},
) -> Twin:
    """Draw kinetics, a past, a feed plan and noise, and run the plant in the kinetic form.

    Args:
        mode: "stable_low", "low_high", "oscillating" or "stable_high".
        history: "constant" or "varied": the feeding before the run. By default either, by chance.
        step: the spacing of the log's rows. A feed whose unit is an amount is dosed in one row a day.
        every: how often a sensor is read. By default wet-chemistry values are daily, and the others in every row.
    """
    for name in every.keys() - plant.sensors.keys():
        raise InputError(f"{plant.source} has no sensor {name!r}: {suggest(name, plant.sensors)}")
    spacing = parse_span(step, "step")
    if not spacing <= days * DAY:
        raise InputError(f"a twin of {days} days cannot have a step of {step}")
    cadences = {name: parse_span(text, "every") for name, text in every.items()}
    substeps = SUBSTEPS if any(sensor.averaged for sensor in plant.sensors.values()) else 1
    world, rng = World.drawn(plant.without_conditions(), mode, seed, Nature(days, spacing, substeps, history))
    plant = plant.with_plain_log().updated(prior=None)
    table = world.logged(plant, cadences, lambda _, count: rng.normal(size=count))
    factors = (world.kinetics / [plant.value(name) for name in world.kinetics.index]).rename("factor")
    return Twin(
        plant, plant.read_log(table), table, world.truth.filter([*REPORTED, *TITRATOR_OUTPUTS, "transient"]), factors
    )
