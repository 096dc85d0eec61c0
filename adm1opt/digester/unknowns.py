"""A plant's model for estimation: what is unknown in it, and how much it may wander."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from adm1opt.adm1da.forms import QUASI_STEADY, SLOW_AMMONIA, with_fading
from adm1opt.adm1da.parameters import KINETICS_STD
from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, Quality, Readings
from adm1opt.digester.model import build_model
from adm1opt.inference.model import Instrument, Model, Parameter
from adm1opt.plant.plant import Plant

# PyADM1ODE always runs the kinetic form, whose ammonia lags. Left out, that lag is mistaken for other kinetics.
_FORMS = {"conservative": QUASI_STEADY, "pyadm1ode": SLOW_AMMONIA}
TRACE = 1e-6  # kg COD/(m³·d)
# Random walks after one day, for a model that is all but right. The ions' are small because each drives out CO₂.
_WALK = 3e-4
_ION_WALKS = {"sum_IC": 2e-5, "sum_IN": 2e-5, "S_an": 5e-6, "S_cat": 0.0}
NOISE_SCALES = (1.0, 8.0, 64.0)  # the factors on them from which the readings choose
_STD = {"strength": 0.2, "gain": 0.1, "level": GAP_REL_STD, "buffer": 1.0}
_OFFSET_NOISES = 5.0  # an offset's prior, in units of its sensor's noise
# CO₂ that escapes during a titration takes up to 0.1 off FOS/TAC, and humic matter adds to it. At a farm digester's TAC
# that is 1 kg/m³ of FOS. Neither depends on how well the titrator repeats.
_TITRATOR_OFFSETS = {"FOS": 1.0, "FOS_TAC_titrated": 0.1}
_RATIO_OFFSET = 0.02  # what is left of a ratio's offset when the offset of its FOS is in it already
_DETECTION_LIMIT = 0.02  # in the quantity's own unit, for a sensor that never reads above zero


def build_estimation_model(
    plant: Plant, readings: Readings, roughness: float = 1.0, extra: Sequence[Parameter] = ()
) -> Model:
    """The digester with its plant file's unknowns, and then `extra` ones. `roughness` is a factor on its walks."""
    form = _FORMS[plant.digester.convention]
    good = readings[readings.quality == Quality.GOOD]
    seen = {name: good.value[good.sensor == j] for j, name in enumerate(plant.sensors)}
    sensors = {s.name: _with_detection_limit(s, seen[s.name]) for s in build_model(plant, form).instruments}

    def unknown(name: str) -> Parameter:
        owner, _, kind = name.rpartition(".")
        value, stated = plant.value(name), plant.estimate.std.get(name)
        if kind == "offset":
            return Parameter(name, value, stated or _offset_std(plant, sensors[owner], seen[owner]), positive=False)
        drift = _drift(plant, name, roughness)
        return Parameter(name, value, stated or _STD.get(kind, KINETICS_STD), drift, positive=name != "buffer")

    known = (
        Instrument(f"prior.state.{name}", name, k.std, k.rel_std, logged=False) for name, k in plant.prior.state.items()
    )
    model = build_model(plant, form, (*map(unknown, plant.unknowns), *extra), TRACE)
    model = _with_wander(replace(model, instruments=(*sensors.values(), *known)), plant)
    return replace(model, noise={name: _walk(plant, name, roughness) for name in model.dae.states})


def _offset_std(plant: Plant, sensor: Instrument, seen: Array) -> float:
    """The prior of a sensor's offset, in the unit of its readings."""
    if plant.titrator is None or sensor.output not in _TITRATOR_OFFSETS:
        return _OFFSET_NOISES * float(sensor.noise(seen if len(seen) else np.ones(1)).mean())
    beside_fos = sensor.output != plant.sensors[plant.titrator].measures
    return sensor.scale * (_RATIO_OFFSET if beside_fos else _TITRATOR_OFFSETS[sensor.output])


def _with_wander(model: Model, plant: Plant) -> Model:
    """With a state of variance one for each sensor whose error lasts."""
    if not (days := _memories(plant)):
        return model
    fading, bind = {f"{name}.days": own for name, own in days.items()}, model.bind
    return replace(
        model,
        dae=with_fading(model.dae, tuple(days)),
        instruments=tuple(
            replace(s, wander=plant.sensors[s.name].wander) if s.logged else s for s in model.instruments
        ),
        bind=lambda controls, parameters: {**bind(controls, parameters), **fading},
    )


def _memories(plant: Plant) -> dict[str, float]:
    return {f"{name}.wander": s.memory / timedelta(days=1) for name, s in plant.sensors.items() if s.wander}


def roughness_of(model: Model) -> float:
    """The factor that `estimation_model` was given."""
    return model.noise["S_ac"] / _WALK


def walks(plant: Plant, model: Model, roughness: Sequence[float]) -> Array:
    """(roughness, point): the diffusion that a plant's model would have at each roughness."""
    states, parameters = model.dae.states, model.parameter_names
    return np.array(
        [[_walk(plant, n, r) for n in states] + [_drift(plant, n, r) for n in parameters] for r in roughness]
    )


def _walk(plant: Plant, state: str, roughness: float) -> float:
    if state.endswith(".wander"):
        return (2 / _memories(plant)[state]) ** 0.5
    return roughness * _ION_WALKS.get(state, _WALK)


def _drift(plant: Plant, parameter: str, roughness: float) -> float:
    if parameter in plant.drifts:
        return plant.drifts[parameter]
    if parameter.endswith((".gain", ".offset")):
        return 0.0
    return roughness * _WALK if plant.estimate.drift is None else plant.estimate.drift


def with_known_state(plant: Plant, readings: Readings) -> Readings:
    """What the plant file knows of the first state is one more reading of each quantity."""
    first, known = np.zeros(1), enumerate(plant.prior.state.values(), len(plant.sensors))
    return Readings.merge(readings, *(Readings.of(j, first, first, np.array([k.value])) for j, k in known))


def _with_detection_limit(sensor: Instrument, seen: Array) -> Instrument:
    """Under a purely relative error, a reading of zero would be exact. It means: below what this sensor resolves."""
    if sensor.std or seen.all():
        return sensor
    if not seen.any():
        return replace(sensor, std=_DETECTION_LIMIT * sensor.scale)
    sizes = np.abs(seen[seen != 0])
    # A sensor whose other readings are nowhere near zero has had a fault instead, and keeps its stated error.
    return replace(sensor, std=float(sizes.min()) / 2) if sizes.min() < 0.2 * sizes.max() else sensor
