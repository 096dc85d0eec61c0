"""How a real plant differs from its file: a drawn true plant, and the errors of its feeds and sensors that last.

The spreads are our own judgement of farm plants. The substrates are changed in their analyses, and not through the
factors that estimators fit, so no estimator's model holds such a plant exactly.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from adm1opt.adm1da.feedstock import Weender
from adm1opt.arrays import Array, Float
from adm1opt.plant.plant import Plant
from adm1opt.schema.sections import Feed, Sensor

# The ranges from which a plant draws the size of its lasting errors, and the days for which those last.
_STRENGTH_WANDER = (0.0, 0.06)  # Of a feed's logarithm.
_SENSOR_WANDER = (0.0, 0.7)  # As a share of the sensor's noise.
_MEMORY_DAYS = (2.0, 15.0)


def draw_true_plant(plant: Plant, seed: int) -> Plant:
    """Draw a plant that is only roughly as its file says. Its sensors are drawn last, so they change nothing else."""
    rng = np.random.default_rng([seed, 3])
    tolerance = np.exp(rng.uniform(np.log(0.7), np.log(3.5)))
    tanks = {
        name: {
            "liquid_volume_m3": tank.liquid_volume_m3 * rng.uniform(0.78, 1.03),
            "temperature_c": float(np.clip(tank.temperature_c + rng.normal(0, 1.2), 5, 70)),
            "buffer": tank.buffer + rng.normal(0, 0.7),
        }
        for name, tank in plant.all_tanks.items()
    }
    return plant.with_tanks(tanks).updated(
        gas_store=plant.gas_store and {"capacity_m3": plant.gas_store.capacity_m3 * rng.uniform(0.8, 1.1)},
        parameters={
            name: plant.value(name) * tolerance * rng.lognormal(0, 0.15) for name in ("K_I_nh3_ac", "K_I_nh3_pro")
        },
        feeds={name: _draw_feed(feed, rng) for name, feed in plant.feeds.items()},
        sensors={name: draw_calibration(sensor, rng) for name, sensor in plant.sensors.items()},
    )


def draw_strengths(days: Float[Array, "rows"], feeds: int, rng: Generator) -> Float[Array, "rows feeds"]:
    """Draw the factor by which each feed's strength differs from its mean, on evenly spaced days."""
    return np.exp(np.column_stack([draw_wander(days, _STRENGTH_WANDER, rng) for _ in range(feeds)]))


def draw_sensor_errors(days: Float[Array, "rows"], rng: Generator) -> Float[Array, "rows"]:
    """Draw a sensor's lasting error in units of its noise, on evenly spaced days."""
    return draw_wander(days, _SENSOR_WANDER, rng)


def draw_wander(days: Float[Array, "rows"], sizes: tuple[float, float], rng: Generator) -> Float[Array, "rows"]:
    """Draw a first-order Gauss–Markov process on evenly spaced days, whose σ lies between two `sizes`."""
    kept = np.exp(-(days[1] - days[0]) / rng.uniform(*_MEMORY_DAYS))
    steps = rng.normal(size=len(days)) * np.where(days == days[0], 1, np.sqrt(1 - kept**2))
    return rng.uniform(*sizes) * lfilter([1.0], [1.0, -kept], steps)


def _draw_feed(feed: Feed, rng: Generator) -> dict[str, Any]:
    """Draw other solids, nitrogen, buffer, inerts and speed. A feed without an analysis gets another strength."""
    if not isinstance(stated := feed.analysis, Weender):
        return {"strength": feed.strength * rng.lognormal(0, 0.12)}
    nitrogen = rng.lognormal(0, 0.2)
    degradable = stated.fsOTS + stated.ffOTS
    fast = float(np.clip(stated.ffOTS + rng.normal(0, 0.15), 0, degradable))
    inerts = min(rng.lognormal(0, 0.2), 0.95 / (stated.aXI + stated.aSi + 1e-12))
    changes = {
        "TS": min(stated.TS * rng.lognormal(0, 0.12), 950),
        "fRP": min(stated.fRP * nitrogen * rng.lognormal(0, 0.08), stated.fRP + stated.nfe),
        "NH4": stated.NH4 * nitrogen * rng.lognormal(0, 0.15),
        "KS43": stated.KS43 * rng.lognormal(0, 0.3),
        "aXI": stated.aXI * inerts,
        "aSi": stated.aSi * inerts,
        "ffOTS": fast,
        "fsOTS": degradable - fast,
    }
    return {"substrate": asdict(stated) | changes}


def draw_calibration(sensor: Sensor, rng: Generator) -> dict[str, float]:
    """Draw another gain for a sensor whose error is relative, and another offset for one whose error is absolute."""
    gain = sensor.gain * rng.lognormal(0, min(1.5 * sensor.rel_std, 0.06))
    return {"gain": gain, "offset": sensor.offset + rng.normal(0, 1.3 * sensor.std)}
