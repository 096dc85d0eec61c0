"""The unscented transform of one step of a model.

A belief covers more than the model's point. It also holds the error of each control, which lasts as long as its
reported value, the outputs, and the running mean of each averaged reading. A reading is then a noisy look at one entry,
so updates are linear and exact, however many fall on one time.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.inference.gaussian import Gaussian, first_differences, lower_solve, second_differences, sigma_points
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Step
from adm1opt.integrate.integrator import get_rtol

_PATIENCE = 200
_SHRINKINGS = 5
_REACH = 0.5  # how far a sigma point may lie from the centre in any logarithm
# (widths, weights) of the rule for a mean over a step. Radau's does not use the step's start, where a sigma point's
# fast variables have not relaxed yet.
_RADAU = np.array([1 / 3, 2 / 3]), np.array([3 / 4, 1 / 4])
_END_ONLY = np.ones(1), np.ones(1)


class Layout(NamedTuple):
    """Where each part of a belief begins after a step: the point comes first, and the running means last.

    Between steps a belief has no outputs and instruments, and its running means begin at `outputs`.
    """

    errors: int
    outputs: int
    instruments: int
    means: int

    @classmethod
    def of(cls, model: Model) -> Self:
        parts = (model.point_names, model.controls, model.positive_outputs, model.instruments)
        return cls(*np.cumsum([len(part) for part in parts]).tolist())

    def rows(self, step: Step) -> Array:
        """The entry of a belief that each due reading looks at."""
        rows = self.instruments + step.readings.sensor[step.due]
        reading, place = np.nonzero(step.due[:, None] == step.running)
        rows[reading] = self.means + place
        return rows

    def unfinished(self, step: Step) -> Array:
        """The entries of the running means that go on after a step."""
        return self.means + np.flatnonzero(step.readings.end[step.running] > step.end)


class SigmaPointRule(NamedTuple):
    """Sigma points lie `radius` standard deviations out. Unless `curved`, they give only a derivative."""

    radius: float
    curved: bool


EKF = SigmaPointRule(0.02, curved=False)
UNSCENTED = SigmaPointRule(3**0.5, curved=True)  # the radius that matches a Gaussian's kurtosis along each axis


@dataclass(frozen=True)
class AffineMap:
    """A step as an affine map, fitted over the Gaussian `about`, whose factor is lower triangular.

    Attributes:
        slopes: along each column of that factor.
        scatter: a factor of what the map leaves unexplained.
        radius: of the sigma points that could be integrated.
        near: the DAE's variables at the centre, after the step.
    """

    about: Gaussian
    mean: Array
    slopes: Array
    scatter: Array
    radius: float
    near: Array

    def of(self, start: Gaussian) -> Gaussian:
        """The belief after the step. The first columns of its factor are those of `start`."""
        mean, linear = self.mean, self.slopes
        if start is not self.about:
            mean = mean + linear @ lower_solve(self.about.factor, start.mean - self.about.mean)
        if start.factor is not self.about.factor:
            linear = linear @ lower_solve(self.about.factor, start.factor)
        return Gaussian(mean, np.hstack([linear, self.scatter]))


def statistical_linearisation(
    model: Model, step: Step, about: Gaussian, rule: SigmaPointRule, near: Array | None
) -> AffineMap | None:
    """Send sigma points through a step. They close in until all can be integrated; None if they never can."""
    # A wide belief is a poor likeness of a curved ridge, and far out along its axes lie digesters that cannot exist.
    reach = np.abs(about.factor[np.flatnonzero(model.logarithmic)]).max(axis=0, initial=0.0)
    radii = np.minimum(rule.radius, _REACH / reach.clip(min=1e-9))
    for share in 0.25 ** np.arange(_SHRINKINGS):
        with np.errstate(all="ignore"):
            images, y = propagate(model, step, sigma_points(about.mean, about.factor * radii, share), near)
        if np.isfinite(images).all():
            # Curvature is not extrapolated beyond the points that were drawn in.
            shift, scatter = (
                second_differences(images, rule.radius) if rule.curved else (0.0, np.zeros((images.shape[1], 0)))
            )
            linear = first_differences(images, share) / radii
            return AffineMap(about, images[0] + shift, linear, scatter, share * rule.radius, y[0].copy())
        near = None
    return None


def propagate(model: Model, step: Step, rows: Array, near: Array | None) -> tuple[Array, Array]:
    """Rows of a belief after a step, and the DAE's variables for each."""
    size, known = len(model.point_names), len(model.point_names) + len(model.controls)
    points, errors, readings = rows[:, :size], rows[:, size:known], step.readings
    controls = step.controls * np.exp(errors)
    y, parameters = model.decode(points, controls, near)
    inputs = model.inputs(controls, parameters)
    parts, weights = _RADAU if model.has_averages or len(step.running) else _END_ONLY
    repeated = np.broadcast_to(inputs[:, None], (len(rows), len(parts), inputs.shape[1]))
    path = model.integrator.integrate(y, repeated, parts * step.width, get_rtol("estimation"), _PATIENCE)

    means = np.zeros((len(rows), len(step.running)))
    means[:, : rows.shape[1] - known] = rows[:, known:]
    share = step.width / (readings.end[step.running] - readings.start[step.running])
    for y, weight in zip(path.swapaxes(0, 1), weights, strict=True):
        outputs = model.integrator.outputs(y, inputs)
        shown = model.read(outputs, parameters)
        means += weight * share * shown[:, readings.sensor[step.running]]
    outputs[:, model.positive_outputs] = np.log(outputs[:, model.positive_outputs])
    return np.hstack([model.encode(y, parameters), errors, outputs, shown, means]), y
