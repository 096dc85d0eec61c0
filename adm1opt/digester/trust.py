"""How far a plant file may be from its plant. The readings choose between three degrees of trust.

Wide priors cost accuracy where the file is right, and narrow ones are confidently wrong where it is not.
"""

from typing import NamedTuple

import numpy as np

from adm1opt.adm1da.parameters import KINETICS, KINETICS_STD
from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.names import get_local_name, qualify
from adm1opt.inference.model import Model, Parameters
from adm1opt.plant.plant import Plant

AS_STATED = "as stated"
ROUGHLY = "roughly so"
LOOSELY = "loosely so"
# These rates belong to the feeds as much as to the culture, and so change with each delivery.
FEED_RATES = ("k_dis_PF", "k_hyd_ch", "k_hyd_pr", "k_hyd_li")

# Where the file is right, the first factor acts on the prior σ and the drift of each value that it does not doubt. The
# second acts on the other random walks.
SHARE_AS_STATED = 0.05
_NOISE_AS_STATED = 0.5
# Where a file is only roughly right, these logarithms are expected to differ from it. Cultures adapt to ammonia, and
# sediment and crusts take up some of a tank.
_BIASES = {"ammonia_tolerance": 0.4, "working_volume": -0.07}

# Where the model itself is only a loose picture of the plant, these factors act on the priors and on the random walks.
# Such a model cannot calibrate a sensor, and would put down to calibration whatever it lacks.
_LOOSE_ERRORS = {"short_wander": 5.0, "strength_wander": 4.0}
_LOOSE_STD = {
    **dict.fromkeys((*FEED_RATES, "speed"), 2.0),
    **{"k_dis_PS": 1.75, "strength": 1.6, "feed_carbon": 25.0, "gain": 0.4, "offset": 0.1, **_LOOSE_ERRORS},
}
_LOOSE_NOISE = {**dict.fromkeys(FEED_RATES, 12.0), "strength": 2.5, **_LOOSE_ERRORS}
# The measured plants in Muscatine and Milano both digest a fresh feed several times as fast as the model does.
# Expecting faster hydrolysis and uptake too would suit Milano, but raises false alarms on slower plants.
_LOOSE_BIASES = _BIASES | {"k_dis_PF": 1.0}


class Trust(NamedTuple):
    """One degree of trust in a plant file, as a prior and its process noise.

    Attributes:
        bias, std: the mean and the standard deviation of each parameter's prior, in units of its `std`.
        noise_scale: a factor on the random walk of each entry of the point.
    """

    label: str
    bias: Float[Array, "parameters"]
    std: Float[Array, "parameters"]
    noise_scale: Float[Array, "point"]

    def draw_parameters(self, model: Model, normals: Parameters) -> Parameters:
        """Turn standard normal numbers into parameters. Those that only stand for disturbances stay at rest."""
        return model.draw_parameters((self.bias + self.std * normals) * [p.listed for p in model.parameters])


def list_trusts(plant: Plant, model: Model) -> tuple[Trust, ...]:
    """Return the trusts for a plant that the model can follow, the wider last.

    A value that the plant file puts in doubt has its whole prior in both.
    """
    shares = np.where(_find_defaults(plant, model), SHARE_AS_STATED, 1.0)
    walks = np.where(shares < 1, shares, np.where(_find_stated_walks(plant, model), 1, _NOISE_AS_STATED))
    for i, parameter in enumerate(model.parameters):
        kind = get_local_name(parameter.name)
        if kind in KINETICS and parameter.name not in plant.estimate.std:
            shares[i] = KINETICS_STD / parameter.std
        if kind in FEED_RATES and plant.estimate.parameters is None and walks[i] < 1:
            walks[i] = SHARE_AS_STATED
    stated = Trust(AS_STATED, 0 * shares, shares, np.append(np.full(len(model.dae.states), _NOISE_AS_STATED), walks))
    rough = Trust(ROUGHLY, _make_bias(plant, model, _BIASES), np.ones(len(shares)), np.ones(len(model.point_names)))
    return (stated, rough) if (shares < 1).any() else (stated,)


def make_loose_trust(plant: Plant, model: Model) -> Trust:
    """Return the trust for a plant that the model cannot follow to within the noise of its readings."""
    kinds = list(map(get_local_name, model.parameter_names))
    std = np.where(_find_open(plant, model), [_LOOSE_STD.get(kind, 1.0) for kind in kinds], 1)
    walks = np.where(_find_stated_walks(plant, model), 1, [_LOOSE_NOISE.get(kind, 1.0) for kind in kinds])
    return Trust(
        LOOSELY, _make_bias(plant, model, _LOOSE_BIASES), std, np.append(np.ones(len(model.dae.states)), walks)
    )


def _list_stated_wanders(plant: Plant) -> list[str]:
    return [f"{name}.wander" for name, sensor in plant.sensors.items() if sensor.wander]


def _find_defaults(plant: Plant, model: Model) -> Bool[Array, "parameters"]:
    """Return which parameters are unknown only by default, and not because the plant file doubts them."""
    return ~np.isin(model.parameter_names, [*plant.listed_unknowns, *plant.estimate.std, *_list_stated_wanders(plant)])


def _find_open(plant: Plant, model: Model) -> Bool[Array, "parameters"]:
    """Return which parameters have a prior that the plant file leaves to us."""
    kinetics = [n for n in model.parameter_names if get_local_name(n) in KINETICS and n not in plant.estimate.std]
    return _find_defaults(plant, model) | np.isin(model.parameter_names, kinetics)


def _find_stated_walks(plant: Plant, model: Model) -> Bool[Array, "parameters"]:
    """Return which parameters have a random walk that the plant file states."""
    stated = np.isin(model.parameter_names, [*plant.drifts, *_list_stated_wanders(plant)])
    return stated | (plant.estimate.drift is not None)


def _make_bias(plant: Plant, model: Model, biases: dict[str, float]) -> Float[Array, "parameters"]:
    """Return some biases in units of each parameter's `std`. A file that states a value has allowed for its bias."""
    stated = {*plant.parameters, *(qualify(t, name) for t, tank in plant.tanks.items() for name in tank.parameters)}

    def is_adjusted(name: str) -> bool:
        is_tolerance = get_local_name(name) == "ammonia_tolerance"
        return name in stated or (is_tolerance and (plant.value(name) != 1 or "K_I_nh3_ac" in stated))

    bias = [
        biases.get(get_local_name(p.name), 0.0) / p.std if p.std and not is_adjusted(p.name) else 0.0
        for p in model.parameters
    ]
    return _find_open(plant, model) * bias
