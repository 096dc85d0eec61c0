"""The unscented transform of one step of a model, written as a statistical linearisation.

A belief covers more than the model's point: also the error of each control, the outputs, the predicted readings and the
running mean of each averaged reading (see `Layout`). After those comes the residual of each reading that is due. A
reading then says that one entry is zero, so updates are linear and exact, however many readings fall on one time.

The sigma points are those of Julier (2002, The scaled unscented transformation, Proc. American Control Conference).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float, Int
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.instrument import standardise
from adm1opt.inference.layout import apply_log
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Step
from adm1opt.integrate.integrator import Variables, get_rtol

_MAX_ATTEMPTS = 200  # The integrator's, in one step.
_RADIUS_SHARES = 0.25 ** np.arange(5)  # The sigma points close in by these factors until all can be integrated.
_MAX_LOG_DISTANCE = 0.5  # How far a sigma point may lie from the centre in any logarithm.
# The widths and weights of the quadrature for a mean over a step. Radau's does not use the step's start, where the fast
# variables of a sigma point have not relaxed yet.
_RADAU = np.array([1 / 3, 2 / 3]), np.array([3 / 4, 1 / 4])
_END_ONLY = np.ones(1), np.ones(1)


class SigmaPointRule(NamedTuple):
    """Sigma points lie `radius` standard deviations out. Unless they are `curved`, they give only a derivative."""

    radius: float
    curved: bool


EKF = SigmaPointRule(0.02, curved=False)
UNSCENTED = SigmaPointRule(3**0.5, curved=True)  # This radius matches a Gaussian's kurtosis along each axis.


@dataclass(frozen=True)
class AffineMap:
    """A step of a model as an affine map with Gaussian error.

    Attributes:
        about: the Gaussian over which the map was fitted. Its factor is lower triangular.
        mean: the image of that Gaussian's mean.
        slopes: the change along each column of its factor.
        scatter: a factor of the covariance that the map leaves unexplained.
        radius: that of the sigma points that could be integrated.
        y_guess: the DAE's variables at the centre, after the step.
        units: the noise of each reading that is due, which is the unit of its residual.
    """

    about: Gaussian
    mean: Float[Array, "after"]
    slopes: Float[Array, "after before"]
    scatter: Float[Array, "after _"]
    radius: float
    y_guess: Float[Array, "variables"]
    units: Float[Array, "due"]

    def __call__(self, mean: Float[Array, "before"]) -> Gaussian:
        """Return the belief after the step, from one that has this mean and the factor of `about`.

        The first columns of its factor are the images of that factor's.
        """
        moved = self.mean if mean is self.about.mean else self.mean + self.carry(mean - self.about.mean)
        return Gaussian(moved, np.hstack([self.slopes, self.scatter]))

    def carry(self, changes: Float[Array, "before ..."]) -> Float[Array, "after ..."]:
        """Return what some small changes before the step have become after it."""
        return self.slopes @ lower_solve(self.about.factor, changes)

    def pull_back(self, rows: Int[Array, "k"], gradient: Float[Array, "k"]) -> Float[Array, "before"]:
        """Return a gradient by the entries before the step, from that by some entries after it."""
        return lower_solve(self.about.factor, gradient @ self.slopes[rows], transposed=True)


def sigma_points(centre: Float[Array, "n"], factor: Float[Array, "n k"], radius: float) -> Float[Array, "2*k+1 n"]:
    """Return the centre, a point `radius` standard deviations along each column, and then their mirror images."""
    return centre + radius * np.vstack([np.zeros(len(centre)), factor.T, -factor.T])


def statistical_linearisation(
    model: Model, step: Step, about: Gaussian, rule: SigmaPointRule, y_guess: Float[Array, "variables"] | None
) -> AffineMap | None:
    """Fit an affine map to a step, by sending sigma points through it. Return None if they cannot be integrated."""
    # Far out along the axes of a wide belief lie states that cannot exist, so each axis has a radius of its own.
    reach = np.abs(about.factor[np.flatnonzero(model.logarithmic)]).max(axis=0, initial=0.0)
    radii = np.minimum(rule.radius, _MAX_LOG_DISTANCE / reach.clip(min=1e-9))
    for share in _RADIUS_SHARES:
        with np.errstate(all="ignore"):
            images, y = propagate(model, step, sigma_points(about.mean, about.factor * radii, share), y_guess)
        if np.isfinite(images).all():
            break
        y_guess = None
    else:
        return None
    residuals, units = compute_residuals(model, step, images)
    images = np.hstack([images, residuals])
    along, against = np.split(images[1:], 2)
    first_differences = (along - against).T / (2 * share) / radii
    # With β = α², the covariance is the scatter about the centre's image. No weight in it is negative at any radius, so
    # there is no downdate that could fail. Curvature is not extrapolated beyond points that had to close in.
    second_differences = (along + against).T / 2 - images[:1].T if rule.curved else np.zeros((images.shape[1], 0))
    mean = images[0] + second_differences.sum(axis=1) / rule.radius**2
    scatter = second_differences / rule.radius
    return AffineMap(about, mean, first_differences, scatter, share * rule.radius, y[0].copy(), units)


def compute_residuals(
    model: Model, step: Step, images: Float[Array, "rows after"]
) -> tuple[Float[Array, "rows due"], Float[Array, "due"]]:
    """Return the residuals of a step's readings for samples after it, and their units. The first sample is central."""
    due = step.due_readings
    predicted = images[:, step.find_read_rows(model.layout)]
    return standardise(predicted, predicted[0], due.value, *model.get_reading_errors(due))


def propagate(
    model: Model, step: Step, rows: Float[Array, "rows before"], y_guess: Float[Array, "... variables"] | None
) -> tuple[Float[Array, "rows after"], Variables]:
    """Integrate samples of a belief through a step. Return them after it, and the DAE's variables for each."""
    layout = model.layout
    errors = rows[:, layout.errors]
    controls = step.controls * np.exp(errors)
    points = rows[:, layout.point].copy()
    for i, theta in model.advance_parameters(rows[:, layout.parameters].T, step.width).items():
        points[:, layout.parameters.start + i] = theta
    y, parameters = model.decode(points, controls, y_guess)
    inputs = model.inputs(controls, parameters)
    widths, weights = _RADAU if model.has_averages or len(step.running) else _END_ONLY
    repeated = np.broadcast_to(inputs[:, None], (len(rows), len(widths), inputs.shape[1]))
    path = model.integrator.integrate(y, repeated, widths * step.width, get_rtol("estimation"), _MAX_ATTEMPTS)

    readings = step.readings
    begun = rows[:, layout.carried.stop :]
    means = np.zeros((len(rows), len(step.running)))
    means[:, : begun.shape[1]] = begun
    share = step.width / (readings.end[step.running] - readings.start[step.running])
    for y, weight in zip(path.swapaxes(0, 1), weights, strict=True):
        outputs = model.integrator.outputs(y, inputs)
        predicted = model.read(outputs, parameters)
        means += weight * share * predicted[:, readings.sensor[step.running]]
    outputs = apply_log(outputs, model.positive_outputs)
    return np.hstack([model.encode(y, parameters), errors, outputs, predicted, means]), y
