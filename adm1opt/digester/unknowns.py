"""A plant's model for estimation: what is unknown in it, and how much its states may wander."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from adm1opt.adm1da.forms import QUASI_STEADY, SLOW_AMMONIA, solve_explicitly, with_decaying_states
from adm1opt.adm1da.parameters import KINETICS_STD
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, Quality, Readings
from adm1opt.dae.equations import ExplicitForm
from adm1opt.digester.model import build_model, hold_inputs
from adm1opt.inference.adaptive_noise import NoisePolicy
from adm1opt.inference.instrument import Instrument
from adm1opt.inference.model import Model, Parameter
from adm1opt.plant.plant import Plant

# PyADM1ODE always runs the kinetic form, whose ammonia lags. If left out, that lag is mistaken for other kinetics.
_FORMS = {"conservative": QUASI_STEADY, "pyadm1ode": SLOW_AMMONIA}
# Given the pH and dissolved CO₂, the strong ions and total carbon follow, and the gas phase nearly does.
_EXPLICIT = ExplicitForm(("S_an", "sum_IC"), ("h2_per_co2", "ch4_per_co2"), solve_explicitly)
TRACE = 1e-6  # The supply of every solid and microbe, in kg COD/(m³·d).
# The random walks after one day, for a model that is all but right. The ions' are small, as each drives out CO₂.
_PROCESS_NOISE = 3e-4
_ION_NOISE = {"sum_IC": 2e-5, "sum_IN": 2e-5, "S_an": 5e-6, "S_cat": 0.0}
NOISE_SCALES = (1.0, 8.0, 64.0)  # The factors on them from which the readings choose.
CAUSAL_NOISE_SCALE = NOISE_SCALES[1]  # A causal estimator cannot revise its first days, so it never goes lower.
_PRIOR_STD = {"strength": 0.2, "gain": 0.1, "level": GAP_REL_STD, "buffer": 1.0}
_OFFSET_SIGMAS = 5.0  # An offset's prior, in units of its sensor's noise.
# CO₂ that escapes during a titration takes up to 0.1 off FOS/TAC, and humic matter adds to it. At a farm digester's TAC
# that is 1 kg/m³ of FOS. Neither depends on how well the titrator repeats.
_TITRATOR_OFFSETS = {"FOS": 1.0, "FOS_TAC_titrated": 0.1}
_RATIO_OFFSET = 0.02  # What is left of a ratio's offset when the offset of its FOS is in it already.
_DETECTION_LIMIT = 0.02  # In the quantity's own unit, for a sensor that never reads above zero.


def build_estimation_model(
    plant: Plant, readings: Readings, noise_scale: float = 1.0, extra: Sequence[Parameter] = ()
) -> Model:
    """Build the model of a plant, with the unknowns that its file names and then some `extra` ones.

    Args:
        readings: they show each sensor's usual level, and whether it reads zero.
        noise_scale: the least factor on the process noise.
    """
    form = _FORMS[plant.digester.convention]
    good = readings[readings.quality == Quality.GOOD]
    seen = {name: good.value[good.sensor == j] for j, name in enumerate(plant.sensors)}
    sensors = {s.name: _with_detection_limit(s, seen[s.name]) for s in build_model(plant, form).instruments}
    stated_drifts = {name: _find_stated_drift(plant, name) for name in plant.unknowns}

    def make_parameter(name: str, drift: float | None) -> Parameter:
        owner, _, kind = name.rpartition(".")
        default = _offset_std(plant, sensors[owner], seen[owner]) if kind == "offset" else _PRIOR_STD.get(kind)
        std = plant.estimate.std.get(name) or default or KINETICS_STD
        drift = _PROCESS_NOISE if drift is None else drift
        return Parameter(name, plant.value(name), std, drift, positive=kind not in ("offset", "buffer"))

    parameters = (*(make_parameter(name, drift) for name, drift in stated_drifts.items()), *extra)
    model = build_model(plant, form, parameters, TRACE)
    noise = {name: _ION_NOISE.get(name, _PROCESS_NOISE) for name in model.dae.states}

    # The lasting part of a sensor's error is a first-order Gauss–Markov process, with a variance of one.
    memories = {f"{name}.wander": s.memory / timedelta(days=1) for name, s in plant.sensors.items() if s.wander}
    if memories:
        model = replace(model, dae=with_decaying_states(model.dae, tuple(memories)))
        model = hold_inputs(model, {f"{name}.days": days for name, days in memories.items()})
        noise |= {name: (2 / days) ** 0.5 for name, days in memories.items()}

    instruments = [replace(sensor, wander=plant.sensors[name].wander) for name, sensor in sensors.items()]
    for name, known in plant.prior.state.items():
        instruments.append(Instrument(f"prior.state.{name}", name, known.std, known.rel_std, logged=False))
    exempt = (
        *memories,
        *(name for name, drift in stated_drifts.items() if drift is not None),
        *(p.name for p in extra),
    )
    policy = NoisePolicy(NOISE_SCALES, exempt, adaptive=True).start_at(noise_scale)
    return replace(model, instruments=tuple(instruments), noise=noise, noise_policy=policy, explicit=_EXPLICIT)


def with_known_state(plant: Plant, readings: Readings) -> Readings:
    """Return the readings with one more for each quantity whose first value the plant file states."""
    stated = enumerate(plant.prior.state.values(), len(plant.sensors))
    return Readings.merge(readings, *(Readings.of(j, np.zeros(1), np.zeros(1), np.array([k.value])) for j, k in stated))


def _find_stated_drift(plant: Plant, parameter: str) -> float | None:
    """Return a parameter's random walk after one day, or None if it is left to the noise policy."""
    if parameter in plant.drifts:
        return plant.drifts[parameter]
    return 0.0 if parameter.endswith((".gain", ".offset")) else plant.estimate.drift


def _offset_std(plant: Plant, sensor: Instrument, seen: Float[Array, "n"]) -> float:
    """Return the standard deviation of a sensor's offset before any reading, in the unit of its readings."""
    if plant.titrator is None or sensor.output not in _TITRATOR_OFFSETS:
        return _OFFSET_SIGMAS * float(sensor.noise(seen if len(seen) else np.ones(1)).mean())
    beside_fos = sensor.output != plant.sensors[plant.titrator].measures
    return sensor.scale * (_RATIO_OFFSET if beside_fos else _TITRATOR_OFFSETS[sensor.output])


def _with_detection_limit(sensor: Instrument, seen: Float[Array, "n"]) -> Instrument:
    """Give an absolute error to a sensor that reads zero. Under a purely relative one, that reading would be exact."""
    if sensor.std or seen.all():
        return sensor
    if not seen.any():
        return replace(sensor, std=_DETECTION_LIMIT * sensor.scale)
    sizes = np.abs(seen[seen != 0])
    # A sensor whose other readings are nowhere near zero has had a fault instead, and keeps its stated error.
    return replace(sensor, std=float(sizes.min()) / 2) if sizes.min() < 0.2 * sizes.max() else sensor
