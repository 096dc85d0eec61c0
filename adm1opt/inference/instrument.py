"""A sensor as estimators see it: what it reads of a model's outputs, and with what noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adm1opt.arguments import check_flag, check_number, check_type
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Scalar, Values

Vector = Float[Array, "n"]

WANDERS = ("wander", "short_wander")  # The parameters of an instrument's lasting error.
_LEAST_SHARE = 0.01  # Below this share of its prediction, a reading is compared linearly. It may be negative.


@dataclass(frozen=True)
class Instrument:
    """A sensor on one output. It reads `gain × scale × output + offset`, with Gaussian noise.

    Attributes:
        name: its name in results. Parameters called `NAME.gain` and `NAME.offset` take the place of those fields.
        output: the DAE's output that it reads.
        std, rel_std: its noise, in its own unit and as a share of the reading. They add in quadrature.
        scale: its unit's worth of one unit of the output.
        gain, offset: its calibration. The offset is in its own unit.
        averaged: whether its readings may be means over a period.
        logged: false for one that only stands for prior knowledge, and so gets no column in results.
        wander, rel_wander: the part of its error that lasts, in its own unit and as a share of the reading. Each
            multiplies the sum of the parameters `NAME.wander` and `NAME.short_wander`.
        shared: a parameter that multiplies its gain, and those of other instruments too.

    Raises:
        InputError: if a number is not finite, or a spread is negative.
    """

    name: str
    output: str
    std: float = 0.0
    rel_std: float = 0.0
    scale: float = 1.0
    gain: float = 1.0
    offset: float = 0.0
    averaged: bool = False
    logged: bool = True
    wander: float = 0.0
    rel_wander: float = 0.0
    shared: str | None = None

    def __post_init__(self) -> None:
        name = check_type(self.name, "an instrument's name", str)
        check_type(self.output, f"output of the instrument {name}", str)
        for key in ("std", "rel_std", "wander", "rel_wander"):
            check_number(getattr(self, key), f"{key} of the instrument {name}", least=0)
        for key in ("scale", "gain", "offset"):
            check_number(getattr(self, key), f"{key} of the instrument {name}")
        for key in ("averaged", "logged"):
            check_flag(getattr(self, key), f"{key} of the instrument {name}")

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """Return the reading without its noise, in its own unit, from the outputs and parameters by name."""
        gain = parameters.get(f"{self.name}.gain", self.gain)
        gain = gain * parameters[self.shared] if self.shared else gain
        reading = gain * self.scale * outputs[self.output] + parameters.get(f"{self.name}.offset", self.offset)
        lasting = sum(parameters.get(f"{self.name}.{kind}", 0.0) for kind in WANDERS)
        reading = reading * math.e ** (self.rel_wander * lasting) if self.rel_wander else reading
        return reading + self.wander * lasting if self.wander else reading

    def noise(self, level: Float[Array, "..."]) -> Float[Array, "..."]:
        """Return the standard deviation of readings about their true `level`, in its own unit."""
        return combine_noise(self.std, self.rel_std, level)


def tabulate_expected(instruments: Sequence[Instrument], expected: Float[Array, "rows 2 sensors"]) -> dict[str, Vector]:
    """Return a result table's columns for the mean and the standard deviation of each logged instrument's readings."""
    columns = {}
    for j, sensor in enumerate(instruments):
        if sensor.logged:
            columns[f"{sensor.name}_predicted"], columns[f"{sensor.name}_predicted_std"] = expected[:, :, j].T
    return columns


def combine_noise(std: Scalar, rel_std: Scalar, level: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the standard deviation of readings about their true `level`, from its absolute and relative parts."""
    return np.hypot(std, rel_std * level)


def standardise(
    predicted: Float[Array, "rows n"], central: Vector, read: Vector, std: Vector, rel_std: Vector
) -> tuple[Float[Array, "rows n"], Vector]:
    """Return by how much predictions exceed some readings, in standard deviations, and each reading's noise.

    A relative error belongs to the true value, which is not known. So both sides go through the generalised logarithm,
    under which the noise is the same at every level (Durbin et al. 2002, A variance-stabilizing transformation for
    gene-expression microarray data, Bioinformatics 18). `central` is the most likely prediction.
    """
    # A reading of zero says only that the value is too small to show.
    std = np.hypot(std, rel_std * central * np.where(read == 0, 1, _LEAST_SHARE)) + 1e-300
    slope = np.maximum(rel_std, 1e-100 * std)
    residuals = (np.arcsinh(predicted * slope / std) - np.arcsinh(read * slope / std)) / slope
    return residuals, combine_noise(std, rel_std, read)
