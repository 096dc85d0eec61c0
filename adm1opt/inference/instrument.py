"""A sensor as estimators see it: what it reads of a model's outputs, and with what noise."""

from dataclasses import dataclass

import numpy as np

from adm1opt.arguments import check_flag, check_number, check_type
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Scalar, Values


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
        wander: the part of its error that lasts, in its own unit. It multiplies the output `NAME.wander`.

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

    def __post_init__(self) -> None:
        name = check_type(self.name, "an instrument's name", str)
        check_type(self.output, f"output of the instrument {name}", str)
        for key in ("std", "rel_std", "wander"):
            check_number(getattr(self, key), f"{key} of the instrument {name}", least=0)
        for key in ("scale", "gain", "offset"):
            check_number(getattr(self, key), f"{key} of the instrument {name}")
        for key in ("averaged", "logged"):
            check_flag(getattr(self, key), f"{key} of the instrument {name}")

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs that it reads."""
        return [self.output, f"{self.name}.wander"] if self.wander else [self.output]

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """Return the reading without its noise, in its own unit, from the outputs and parameters by name."""
        gain = parameters.get(f"{self.name}.gain", self.gain)
        reading = gain * self.scale * outputs[self.output] + parameters.get(f"{self.name}.offset", self.offset)
        return reading + self.wander * outputs[self.outputs[-1]] if self.wander else reading

    def noise(self, level: Float[Array, "..."]) -> Float[Array, "..."]:
        """Return the standard deviation of readings about their true `level`, in its own unit."""
        return combine_noise(self.std, self.rel_std, level)


def combine_noise(std: Scalar, rel_std: Scalar, level: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the standard deviation of readings about their true `level`, from its absolute and relative parts."""
    return np.hypot(std, rel_std * level)
