"""A plant's model for estimation: what is unknown in it, and how much its states may wander.

The spreads are those of a plant that is only roughly as its file says. They are our own judgement, checked on twins.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from adm1opt.adm1da.forms import QUASI_STEADY, SLOW_AMMONIA, solve_explicitly, with_measured_coordinates
from adm1opt.adm1da.gas_store import SUN
from adm1opt.adm1da.parameters import KINETICS, KINETICS_STD
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import GAS_FLOWS
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, Quality, Readings
from adm1opt.dae.equations import Dae, ExplicitForm, Ops, Scalar, Values
from adm1opt.dae.names import get_local_name, get_unit_name, qualify, qualify_keys, select_unit
from adm1opt.digester.model import build_model, list_instruments
from adm1opt.digester.store_readings import has_level_sensor, list_assumed_instruments
from adm1opt.digester.trust import FEED_RATES
from adm1opt.digester.upsets import FAULT_SIGMAS, METERED_GAS, list_causes, make_upset_parameters
from adm1opt.inference.instrument import Instrument
from adm1opt.inference.model import Model
from adm1opt.inference.noise import USUAL_OUTLIERS, Cause, NoisePolicy
from adm1opt.inference.parameter import Parameter
from adm1opt.plant.plant import Plant

ModelBuilder = Callable[[Plant, Readings], Model]

# PyADM1ODE always runs the kinetic form, whose ammonia lags. If left out, that lag is mistaken for other kinetics.
_FORMS = {"conservative": QUASI_STEADY, "pyadm1ode": SLOW_AMMONIA}
# Given the pH and dissolved CO₂, the strong ions and total carbon follow, and the gas phase nearly does.
_SOLVED = ("S_an", "sum_IC", "acid_level", "pro_per_ac")
_QUASI_STEADY = ("h2_per_co2", "ch4_per_co2")
TRACE = 1e-6  # The supply of every solid and microbe, in kg COD/(m³·d).

# The random walks after one day. The ions' are small, as each drives out CO₂. That of `S_an` acts on the pH.
_PROCESS_NOISE = 2.4e-3
_ION_NOISE = {"sum_IC": 1.6e-4, "sum_IN": 1.6e-4, "S_an": 1e-4, "S_cat": 0.0}
# A pump's error moves the level enough. The store's content is in percent, and the sun's states in K.
_OTHER_NOISE = {
    "fill": 0.0,
    "store_content": 0.5,
    **{name: std * (2 / days) ** 0.5 for name, (std, days) in SUN.items()},
}
_DRIFTS = {"strength": 0.01, "level": 0.01, "buffer": 0.02, **dict.fromkeys(KINETICS, _PROCESS_NOISE)}
_FEED_RATE_DRIFT = 0.012  # That of the `FEED_RATES`, unless the plant file lists them.
_DAY = timedelta(days=1)
_WANDER = 0.5  # A sensor's lasting error, as a share of its noise.
# The standard deviation and the memory in days of two errors that pass. An online sensor's is in units of its lasting
# error, and stands for what the model lacks from hour to hour. A feed's is in the logarithm of its strength.
_SHORT_WANDER = 0.4, 1.0
_STRENGTH_WANDER = 0.025, 4.0

# The standard deviations before any reading. That of a positive value is of its logarithm.
_PRIOR_STD = {
    **{"strength": 0.15, "nitrogen": 0.2, "speed": 0.15, "level": GAP_REL_STD, "gain": 0.05},
    **{"buffer": 1.0, "inerts": 0.2, "working_volume": 0.1, "working_temperature": 1.0, "ammonia_tolerance": 0.6},
    **{"efficiency": 0.035, "store_capacity": 0.1, "solids_removed": 0.1},
    **dict.fromkeys(KINETICS, 0.4),
}
SIGNED = ("offset", "buffer", "speed", "working_temperature", "solids_removed")  # These get no logarithm.
_OFFSET_SIGMAS = 1.5  # An offset's, in units of its sensor's noise.
# A value that a plant file lists by name is in doubt, and so gets more room.
_LISTED_STD = {"strength": 0.2, "gain": 0.1}
_LISTED_OFFSET_SIGMAS = 5.0
# CO₂ that escapes during a titration takes up to 0.1 off FOS/TAC, and humic matter adds to it. At a farm digester's TAC
# that is 1 kg/m³ of FOS. Neither depends on how well the titrator repeats.
_TITRATOR_OFFSETS = {"FOS": 1.0, "FOS_TAC_titrated": 0.1}
_RATIO_OFFSET = 0.02  # What is left of a ratio's offset when the offset of its FOS is in it already.
_DETECTION_LIMIT = 0.02  # In the quantity's own unit, for a sensor that never reads above zero.


def build_estimation_model(
    plant: Plant, readings: Readings, extra: Sequence[Parameter] = (), form: Dae | None = None
) -> Model:
    """Build the model of a plant with its unknowns, and then some `extra` ones.

    Args:
        readings: they show each sensor's usual level, and whether it reads zero.
        form: the form of the equations. By default it is the one for the plant's convention, in measured coordinates.
    """
    form = form or with_measured_coordinates(_FORMS[plant.first_tank.convention])
    good = readings[readings.quality == Quality.GOOD]
    seen = {name: good.value[good.sensor == j] for j, name in enumerate(plant.sensors)}
    sensors = {s.name: _with_detection_limit(s, seen[s.name]) for s in list_instruments(plant)}
    sensors = {name: _with_wander(plant, sensor) for name, sensor in sensors.items()}
    typical = {
        name: float(s.noise(seen[name] if len(seen[name]) else np.ones(1)).mean()) for name, s in sensors.items()
    }

    parameters = [_make_parameter(plant, name, sensors, typical) for name in plant.unknowns]
    if plant.estimate.upsets:
        meters = [name for name, sensor in sensors.items() if sensor.output in GAS_FLOWS]  # They read the whole plant.
        parameters += make_upset_parameters(plant, len(meters))
        sensors |= {name: replace(sensors[name], shared=METERED_GAS) for name in meters if len(meters) > 1}
    wandering = [name for name, sensor in sensors.items() if sensor.wander or sensor.rel_wander]
    trusted = [name for name, sensor in plant.sensors.items() if QUANTITIES[sensor.measures].wet_chemistry]
    feeds = [p.name.removesuffix(".strength") for p in parameters if p.name.endswith(".strength") and p.drift]
    parameters += [_make_wander(f"{name}.wander", 1.0, plant.sensors[name].memory / _DAY) for name in wandering]
    if plant.estimate.upsets:
        parameters += [_make_wander(f"{s}.short_wander", *_SHORT_WANDER) for s in wandering if s not in trusted]
        parameters += [_make_wander(f"{feed}.strength_wander", *_STRENGTH_WANDER) for feed in feeds]
    model = build_model(plant, form, (*parameters, *extra), TRACE, sunlit=has_level_sensor(plant))

    known = [
        Instrument(f"prior.state.{name}", name, value.std, value.rel_std, logged=False)
        for name, value in plant.prior.state.items()
    ]
    instruments = (*sensors.values(), *known, *list_assumed_instruments(plant))
    causes: tuple[Cause, ...] = ()
    if plant.estimate.upsets:
        faults = {name: (name not in trusted) * _find_fault_size(plant, name, typical[name]) for name in wandering}
        causes = list_causes(plant, [*model.dae.states, *(p.name for p in parameters if p.drift)], feeds, faults)
    noise = {name: (_ION_NOISE | _OTHER_NOISE).get(get_local_name(name), _PROCESS_NOISE) for name in model.dae.states}
    policy = NoisePolicy(causes, USUAL_OUTLIERS, tuple(trusted), adaptive=True)
    return replace(model, instruments=instruments, noise=noise, noise_policy=policy, explicit=_make_explicit(plant))


def _make_explicit(plant: Plant) -> ExplicitForm:
    """Return the closed-form solution of every tank's algebraic equations."""
    tanks = tuple(plant.all_tanks)

    def solve(v: Values, ops: Ops) -> Values:
        solved: dict[str, Scalar] = {}
        for tank in tanks:
            solved |= qualify_keys(tank, solve_explicitly(select_unit(tank, v), ops))
        return solved

    solved, quasi_steady = (
        tuple(qualify(t, name) for t in tanks for name in names) for names in (_SOLVED, _QUASI_STEADY)
    )
    return ExplicitForm(solved, quasi_steady, solve)


def build_plain_model(plant: Plant, readings: Readings) -> Model:
    """Build a model with only a plant file's listed unknowns, no upsets, and the acids and ions as coordinates."""
    return build_estimation_model(plant.without_default_doubts(), readings, form=_FORMS[plant.first_tank.convention])


def with_known_state(plant: Plant, readings: Readings) -> Readings:
    """Return the readings with one more for each quantity whose first value the plant file states."""
    stated = enumerate(plant.prior.state.values(), len(plant.sensors))
    return Readings.merge(readings, *(Readings.of(j, np.zeros(1), np.zeros(1), np.array([k.value])) for j, k in stated))


def _make_parameter(plant: Plant, name: str, sensors: dict[str, Instrument], typical: dict[str, float]) -> Parameter:
    """Return one of a plant's unknowns, given its sensors and their typical noise."""
    owner, _, kind = name.rpartition(".")
    is_listed = name in (plant.estimate.parameters or ())
    if kind != "offset":
        std = (_PRIOR_STD | _LISTED_STD if is_listed else _PRIOR_STD).get(kind, KINETICS_STD)
    elif (quantity := plant.sensors[owner].measures) in _TITRATOR_OFFSETS:
        titrator = plant.titrators[get_unit_name(sensors[owner].output)]
        beside_fos = quantity != plant.sensors[titrator].measures
        std = sensors[owner].scale * (_RATIO_OFFSET if beside_fos else _TITRATOR_OFFSETS[quantity])
    else:
        std = (_LISTED_OFFSET_SIGMAS if is_listed else _OFFSET_SIGMAS) * typical[owner]
    drift = _DRIFTS.get(kind, 0.0 if kind in (*_PRIOR_STD, "offset") else _PROCESS_NOISE)
    drift = _FEED_RATE_DRIFT if kind in FEED_RATES and not is_listed else drift
    if drift and plant.estimate.drift is not None:
        drift = plant.estimate.drift
    std = plant.estimate.std.get(name, std)
    return Parameter(name, plant.value(name), std, plant.drifts.get(name, drift), positive=kind not in SIGNED)


def _with_wander(plant: Plant, sensor: Instrument) -> Instrument:
    """Give a sensor the lasting error that its table states or else, where upsets are allowed for, a usual one."""
    if (stated := plant.sensors[sensor.name].wander) or not plant.estimate.upsets:
        return replace(sensor, wander=stated)
    return replace(sensor, wander=_WANDER * sensor.std, rel_wander=_WANDER * sensor.rel_std)


def _make_wander(name: str, std: float, days: float) -> Parameter:
    """Return an error that fades over so many days: a first-order Gauss–Markov process."""
    return Parameter(name, 0.0, std, std * (2 / days) ** 0.5, positive=False, memory=days, listed=False)


def _find_fault_size(plant: Plant, sensor: str, noise: float) -> float:
    """Return a failed sensor's error, in units of its lasting error."""
    stated = plant.sensors[sensor].wander
    return FAULT_SIGMAS * (float(np.hypot(noise, stated)) / stated if stated else 1 / _WANDER)


def _with_detection_limit(sensor: Instrument, seen: Float[Array, "n"]) -> Instrument:
    """Give an absolute error to a sensor that reads zero. Under a purely relative one, that reading would be exact."""
    if sensor.std or seen.all():
        return sensor
    if not seen.any():
        return replace(sensor, std=_DETECTION_LIMIT * sensor.scale)
    sizes = np.abs(seen[seen != 0])
    # A sensor whose other readings are nowhere near zero has had a fault instead, and keeps its stated error.
    return replace(sensor, std=float(sizes.min()) / 2) if sizes.min() < 0.2 * sizes.max() else sensor
