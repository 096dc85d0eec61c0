"""Likely mistakes in what is logged of a plant's engines, pumps and tank levels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from adm1opt.dae.names import qualify
from adm1opt.digester.inputs import USUAL_MIN_FILL
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import DIGESTER
from adm1opt.schema.conditions import FILL

_MAX_OVERLOAD = 3.0  # An engine's power is an error code if it is this many times its usual full load.
_MAX_PUMPED = 30.0  # The tankfuls that a pump may move in a day.
_MAX_DRAWN_DOWN = 2 * (1 - USUAL_MIN_FILL)  # The share of a tank that is taken to be full, which its pumps may lack.
_LEAST_LEVEL = 0.15  # A level that stays below this share is likely a height in metres.


def find_equipment_mistakes(plant: Plant, log: Log) -> list[str]:
    """Describe each likely mistake, and what to check."""
    return [*_check_engines(plant, log), *_check_pumps(plant, log), *_check_levels(plant, log)]


def _check_engines(plant: Plant, log: Log) -> Iterator[str]:
    """Report an hour whose mean power is far above what the engine gives in nearly all others in which it runs."""
    for name in plant.engines:
        schedule = log.feed.select([name])
        hours = np.arange(0, schedule.edges[-1], 1 / 24)
        power = schedule.average(hours, hours + 1 / 24)[:, 0]
        running = power[power > 1e-6 * power.max()]
        if len(running) and (factor := running.max() / np.quantile(running, 0.9)) > _MAX_OVERLOAD:
            since = (log.times[0] + pd.Timedelta(hours=int(power.argmax()))).isoformat()
            yield (
                f"from {since}, {name} gives {factor:.0f} times its usual full power; if that is an error code, "
                f"list it under [log] missing in {plant.source}"
            )


def _check_pumps(plant: Plant, log: Log) -> Iterator[str]:
    """Report a pump that no tank could keep up with, or that empties a tank which is taken to stay about full."""
    days = np.diff(log.feed.edges)
    amounts = {
        name: rate.level * flows * days
        for (name, rate), flows in zip(plant.rates.items(), log.feed.values.T, strict=False)
        if name in plant.feeds or name in plant.streams
    }
    for pump in plant.topology.pumps:
        tank = plant.all_tanks[pump.source]
        pumped = amounts[pump.name]
        # No more can come into its tank than all that is fed and that other pumps move.
        lacking = np.append(0, np.cumsum(2 * pumped - sum(amounts.values())))
        fall = np.max(lacking - np.minimum.accumulate(lacking))
        if (daily := pumped.sum() / max(days.sum(), 1)) > _MAX_PUMPED * tank.liquid_volume_m3:
            yield f"{pump.name} pumps {daily:.4g} m³/d, many tankfuls; check its unit in {plant.source}"
        elif (
            pump.source in plant.varying_tanks
            and not (tank.logged_level or tank.initial_fill or tank.min_fill)
            and fall > _MAX_DRAWN_DOWN * tank.liquid_volume_m3
        ):
            yield (
                f"{pump.name} takes {fall:.4g} m³ more from {pump.source or DIGESTER} than comes in, but that tank is "
                f"taken to stay about full; give it an initial_fill, a min_fill or a logged_level in {plant.source}"
            )


def _check_levels(plant: Plant, log: Log) -> Iterator[str]:
    for name, tank in plant.all_tanks.items():
        if not tank.logged_level or tank.initial_fill or tank.logged_level.full:
            continue
        if (highest := log.feed.select([qualify(name, FILL)]).values.max()) < _LEAST_LEVEL:
            yield (
                f"{tank.logged_level.column} says that {name or DIGESTER} is never more than {highest:.0%} full; "
                f"if it is a height, state its unit and its value when `full` in {plant.source}"
            )
