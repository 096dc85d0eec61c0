"""The belief about a digester when its log begins."""

import numpy as np

from adm1opt.core.dae import Array
from adm1opt.errors import SolverError
from adm1opt.estimation.gaussian import Gaussian, sigma_points
from adm1opt.estimation.past import Past
from adm1opt.simulation.integrator import tolerance
from adm1opt.simulation.model import Model

_NUDGE = 0.005
# How far a real digester may be from any simulated past, as a share or, for the strong ions, in kmol/m³.
_LATITUDE = 0.01
# Only the ions' difference acts, so S_an carries all the doubt about it, and S_cat stays what the feed brought.
_LATITUDES = {"S_cat": 1e-16, "S_an": 5e-4}
_MOST_BEND = 0.2  # a past on the far side of a washout would otherwise set that state free altogether
_MOST_LIKELY = 0.25  # a linear filter that starts any wider can be thrown far off


def prior_about(past: Past, draw: Gaussian) -> tuple[Gaussian, Gaussian]:
    """The prior over the model's point, and the part of it that `draw` singles out.

    The prior is the standard normal belief about the draw, sent through the simulated past. That map is far from
    linear, so it is linearised at the draw that the readings favour, and widened by how much it bends around there.
    The readings thereby choose where the approximation is good. They do not narrow it, so they are not counted twice.
    """

    def changes(factor: Array, radius: float) -> tuple[Array, Array, Array]:
        """The point at the draw, and (point, columns) how it changes along each column of `factor` and against it."""
        with np.errstate(all="ignore"):
            points = past.model.encode(*past(sigma_points(draw.mean, factor, radius), tolerance("simulation")))
            along, against = np.split((points[1:] - points[0]).T / radius, 2, axis=1)
        return points[0], along, against

    # Where a nudge tips the past into souring, the gentler side is the one that describes this digester.
    centre, along, against = changes(np.eye(past.size), _NUDGE)
    steep_along, steep_against = (np.nan_to_num(np.abs(side).max(axis=0), nan=np.inf) for side in (along, against))
    slope = np.where(steep_along <= steep_against, along, -against)
    if not np.isfinite(slope).all():
        raise SolverError(f"{past.plant.source}: the digester's past cannot be simulated")
    _, along, against = changes(draw.factor, 1.0)
    bends = _capped(np.nan_to_num((along + against) / 2, posinf=0, neginf=0), _MOST_BEND)

    latitude = [
        1.0 if name.endswith(".wander") else _LATITUDES.get(name, _LATITUDE) for name in past.model.dae.coordinates
    ]
    leeway = np.concatenate([latitude, np.zeros(len(past.model.parameters))])
    prior = Gaussian(centre - slope @ draw.mean, np.hstack([slope, bends]))
    return prior.widened(leeway), Gaussian(centre, _capped(slope @ draw.factor, _MOST_LIKELY)).widened(leeway)


def tethered(model: Model, prior: Gaussian, near: Array, std: float) -> Gaussian:
    """A prior whose states' logarithms are held `near` a point, as if by readings with the error `std`.

    A prior is linearised at the past that was found, and holds only near it. An optimiser would roam all of it.
    """
    logs = np.flatnonzero(model.logarithmic[: len(model.dae.states)])
    return prior.given(logs, near[logs], np.full(len(logs), std)).belief


def _capped(factor: Array, most: float) -> Array:
    """With no row's standard deviation above `most`."""
    return factor * most / np.linalg.norm(factor, axis=1, keepdims=True).clip(min=most)
