"""The belief about a digester when its log begins."""

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.errors import SolverError
from adm1opt.estimation.gaussian import Gaussian, lower_solve, sigma_points, unscented
from adm1opt.estimation.past import Past

# How far a real digester may be from any simulated past, as a share or, for the strong ions, in kmol/m³.
_LATITUDE = 0.01
_LATITUDES = {"S_cat": 1e-6, "S_an": 5e-4}


def prior_about(past: Past, draw: Gaussian) -> tuple[Gaussian, Gaussian]:
    """The prior over the model's point, and the part of it that `draw` singles out.

    The prior is the standard normal belief about the draw, sent through the simulated past. That map is far from
    linear, so it is linearised over `draw`: the region that the readings favour. The readings thereby choose where the
    approximation is good, but they do not narrow it, and so are not counted twice.
    """
    model = past.model
    for radius in (1.0, 0.25, 0.05):
        with np.errstate(all="ignore"):
            images = model.encode(*past(sigma_points(draw.mean, draw.factor, radius)))
        if np.isfinite(images).all():
            break
    else:
        raise SolverError(f"{past.plant.source}: the digester's past cannot be simulated")
    local = unscented(images, radius).factor
    slope = local[:, : past.size] @ lower_solve(draw.factor, np.eye(past.size))
    latitude = _latitude(past)
    prior = Gaussian(images[0] - slope @ draw.mean, np.hstack([slope, local[:, past.size :]]))
    return prior.widened(latitude), Gaussian(images[0], local).widened(latitude)


def _latitude(past: Past) -> Array:
    return np.array([_LATITUDES.get(name, _LATITUDE) for name in past.model.dae.coordinates] + [0.0] * len(past.model.parameters))
