"""What the first release stored about a plant's model, in the terms of today's.

It was the model that `build_plain_model` gives, except that a sensor's lasting error was a state.
Networks were trained in those terms, and go on in them. Beliefs are converted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adm1opt.adm1da.forms import pool_acids
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.arrays import Array, Float, Int
from adm1opt.digester.trust import SHARE_AS_STATED
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.layout import Moments, apply_log
from adm1opt.inference.model import Model
from adm1opt.inference.unscented import EKF, sigma_points

_TEMPERATURE_STD = 0.01  # How far the liquid may be from the temperature that its parameters give, in K.


def is_released_layout(names: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a file's arrays, with these names along their axes, are in the first release's coordinates."""
    return "S_an" in names.get("point", ["S_an"])


def find_stored_order(released: Model) -> Int[Array, "point"]:
    """Return where the first release stored each entry of that model's point."""
    lasting = [p.name for p in released.parameters if not p.listed]
    stored = [*released.dae.coordinates, *lasting, *(p.name for p in released.parameters if p.listed)]
    return np.array([stored.index(name) for name in released.point_names])


@dataclass(frozen=True)
class BeliefConverter:
    """Converts what was stored under the `released` model of a plant to its present `model`.

    The stored belief took the plant file to be right, so each new unknown starts as it does in a file that is right.
    """

    released: Model
    model: Model

    def convert_belief(self, stored: Gaussian) -> Gaussian:
        """Convert a belief that begins with the point. The entries after that stay as they are."""
        old, new = self.released, self.model
        size = len(old.point_names)
        belief = stored[np.append(find_stored_order(old), np.arange(size, len(stored.mean)))]
        rows = sigma_points(belief.mean, belief.factor, EKF.radius)
        rows = np.hstack([self._convert_points(rows[:, :size]), rows[:, size:]])
        along, against = np.split(rows[1:], 2)
        added = np.diag(np.pad(self._added_std, (0, len(belief.mean) - size)))
        if "temperature_c" in new.point_names and "temperature_c" not in old.point_names:
            liquid = new.point_names.index("temperature_c")
            added[liquid] = np.equal(new.point_names, "working_temperature") @ added[new.layout.point]
            added[liquid, liquid] = _TEMPERATURE_STD
        return Gaussian(rows[0], np.hstack([(along - against).T / (2 * EKF.radius), added])).triangularise()

    def convert_moments(self, stored: Moments) -> Moments:
        """Convert the moments of a report."""
        old, new = self.released, self.model
        point = self.convert_belief(Gaussian.nearest(stored.mean[old.layout.point], stored.covariance))
        parts = []
        for values, converted in ((stored.mean, point.mean), (stored.variance, point.variance)):
            named = dict(zip(new.point_names, converted, strict=True))
            named |= dict(zip(old.output_names, values[old.layout.outputs], strict=True))
            # Some of today's coordinates were outputs, whose stored moments are better than converted ones.
            entries, outputs = ([named[name] for name in names] for names in (new.point_names, new.output_names))
            parts.append(np.concatenate([entries, values[old.layout.errors], outputs]))
        scales = np.sqrt(parts[1][new.layout.point] / (point.variance + 1e-300))
        return Moments(parts[0], parts[1], point.covariance * np.outer(scales, scales))

    @cached_property
    def _added_std(self) -> Float[Array, "point"]:
        std = {
            p.name: SHARE_AS_STATED * p.std
            for p in self.model.parameters
            if p.name not in self.released.parameter_names
        }
        return np.array([std.get(name, 0.0) for name in self.model.point_names])

    def _convert_points(self, points: Float[Array, "rows old"]) -> Float[Array, "rows point"]:
        old, new = self.released, self.model
        controls = np.tile(old.idle_controls, (len(points), 1))
        y, parameters = old.decode(points, controls)
        inputs = dict(zip(old.dae.inputs, old.inputs(controls, parameters).T, strict=True))
        named = {
            "temperature_c": inputs["T"] - ZERO_CELSIUS,
            **dict(zip(new.parameter_names, new.nominal, strict=True)),
        }
        named |= dict(zip(old.dae.variables + old.parameter_names, np.hstack([y, parameters]).T, strict=True))
        named |= pool_acids(named)
        columns = np.broadcast_arrays(*(named[name] for name in new.point_names))
        return apply_log(np.column_stack(columns), new.logarithmic)
