"""Make a twin: a simulated run of a plant, with a noisy log for an estimator and the truth to score it by."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from adm1opt.adm1da.parameters import KINETICS_STD
from adm1opt.adm1da.species import TITRATOR_OUTPUTS
from adm1opt.dae.names import qualify
from adm1opt.digester.flowsheet import RESIDUAL_METHANE
from adm1opt.digester.model import list_reported
from adm1opt.errors import InputError, suggest_name
from adm1opt.files import StrPath, make_folder, read_shipped
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.results import write_table
from adm1opt.schema.units import parse_duration_argument
from adm1opt.twins.mismatch import draw_true_plant
from adm1opt.twins.scenarios import START_UP
from adm1opt.twins.upsets import TrueUpset
from adm1opt.twins.world import DAY, SUBSTEPS, World, WorldSettings

_MISMATCHED_KINETICS_STD = 0.35


@dataclass(frozen=True)
class Twin:
    """A simulated run of a plant. An estimator should get its `plant` and `log`, and nothing else.

    Attributes:
        plant: The plant, set up to read `table`. It does not know the true kinetics.
        log: The noisy feeds and readings, as `plant` reads them from `table`.
        table: The log as the plant would have saved it, in the plant file's units.
        truth: The true states and outputs by time. `transient` is 1 in the 48 hours after each change of feed or, if
            there is an upset, from it on.
        kinetics: The true kinetic constants and engines' efficiencies, as factors on the plant file's.
        true_plant: The plant as it truly is, but for those constants. It differs from `plant` if there is a mismatch.
        upset: What went wrong, if anything did: its `kind`, `cause` and `day`, and the `sensor` that failed.
    """

    plant: Plant
    log: Log
    table: pd.DataFrame
    truth: pd.DataFrame
    kinetics: pd.Series
    true_plant: Plant | None = None
    upset: TrueUpset | None = None

    def save(self, folder: StrPath) -> None:
        """Write `plant.toml`, `log.csv`, `truth.csv` and `kinetics.csv` into a folder.

        They replace an earlier twin's files, which are recognised by all four being there.

        Args:
            folder: Where they go. It is made if need be.

        Raises:
            InputError: The folder cannot be written, or it has only some of these files, which may be the user's own.
        """
        paths = [Path(folder, name) for name in ("plant.toml", "log.csv", "truth.csv", "kinetics.csv")]
        taken = [path for path in paths if os.path.lexists(path)]
        if taken and not all(path.is_file() and not path.is_symlink() for path in paths):
            raise InputError(f"{taken[0]}: would be overwritten, but is not an earlier twin's; choose another folder")
        make_folder(folder)
        self.plant.save(paths[0])
        for table, path in zip((self.table, self.truth, self.kinetics.to_frame()), paths[1:], strict=True):
            write_table(table, path)


def example_plant() -> Plant:
    """Return a farm plant with four feeds, a gas meter and analyser, a pH probe and a solids probe.

    Returns:
        The plant that the manual uses in its examples.

    Example:
        >>> list(ao.example_plant().feeds)
        ['maize', 'manure', 'litter', 'slurry']
    """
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
    mismatch: bool = False,
    upset: str | None = None,
) -> Twin:
    """Simulate a run of a plant, with random kinetics, a random past, a random feed plan and noisy readings.

    Runs are drawn until one has the mode's range of FOS/TAC. On a plant where none has, the nearest is taken.

    Args:
        plant: The plant, whose file gives the usual feed and the noise of feeds and sensors.
        mode: How the load moves: "stable_low", "low_high", "oscillating", "stable_high" or "usual". In a "start_up"
            it rises from next to nothing, on an inoculum.
        seed: The seed of all draws. The same arguments give the same twin.
        days: The length of the run.
        history: Whether the mix of feeds before the run was "constant" or "varied". By default either is as likely.
        step: The spacing of the log's rows, such as "15min". A feed whose unit is an amount is dosed in one row a day.
        every: How often a sensor is read, such as {"pH": "12h"}. By default wet-chemistry values are daily, and the
            others are in every row.
        mismatch: Whether the plant is only roughly as its file says, in its feeds, its tank, its culture and its
            sensors.
        upset: What goes wrong late in the run, and is not logged: "inhibition", "creeping", "load", "nitrogen",
            "stronger_feed", "cooling" or "sensor".

    Returns:
        The noisy log, and the truth behind it.

    Raises:
        InputError: A mode, history, upset or sensor is unknown, a span cannot be read, or `step` is longer than the
            run.
        SolverError: Every drawn run sours the digester, or the chosen one cannot be simulated.

    Example:
        >>> twin = ao.twin(ao.example_plant(), "stable_low", seed=1, days=2, every={"pH": "12h"})
        >>> len(twin.table), int(twin.table["pH"].count())
        (49, 5)
    """
    if unknown := [name for name in every if name not in plant.sensors]:
        raise InputError(f"{plant.source} has no sensor {unknown[0]!r}: {suggest_name(unknown[0], plant.sensors)}")
    spacing = parse_duration_argument(step, "step")
    if not spacing <= days * DAY:
        raise InputError(f"a twin of {days} days cannot have a step of {step}")
    intervals = {name: parse_duration_argument(text, "every") for name, text in every.items()}
    substeps = SUBSTEPS if any(sensor.averaged for sensor in plant.sensors.values()) else 1
    spread = _MISMATCHED_KINETICS_STD if mismatch else KINETICS_STD
    settings = WorldSettings(days, spacing, substeps, history, spread, wander=mismatch, upset=upset)
    plant = plant.with_plain_log().updated(prior=None).updated(prior={"inoculum": True} if mode == START_UP else None)
    true = draw_true_plant(plant, seed) if mismatch else plant
    world, rng = World.draw(true, mode, seed, settings)
    table = world.make_log(true, intervals, lambda _, count: rng.normal(size=count))
    truth = world.truth.filter([*list_reported(plant.all_tanks), *_list_extras(plant), "transient"])
    factors = world.kinetics / [plant.value(name) for name in world.kinetics.index]
    return Twin(plant, plant.read_log(table), table, truth, factors.rename("factor"), true, world.find_upset(plant))


def _list_extras(plant: Plant) -> list[str]:
    """Return the further columns that a twin's truth has, if its world has them."""
    of_tanks = (qualify(tank, name) for tank in plant.all_tanks for name in (*TITRATOR_OUTPUTS, "V_liquid"))
    return [*of_tanks, RESIDUAL_METHANE, "store_level", "Q_engines", "Q_flared", "Q_vented", "store_temperature_c"]
