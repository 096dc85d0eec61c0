"""An unknown of a model that is no state: its prior, and how it may move."""

import math
from dataclasses import dataclass

from adm1opt.arguments import check_flag, check_number, check_type
from adm1opt.errors import InputError


@dataclass(frozen=True)
class Parameter:
    """An unknown constant of a model, with its prior.

    Attributes:
        name: the DAE's input that it gives, or an instrument's `NAME.gain`, `NAME.offset` or `NAME.wander`.
        value: its value before any reading, in its own unit.
        std: the standard deviation of that value. For a positive parameter it is that of the logarithm.
        drift: the standard deviation of its random walk after one day, in the same terms as `std`.
        positive: whether it is estimated as a logarithm.
        memory: the time constant in days with which it returns to its `value`.
        trend: another parameter, which is its change in a day.
        listed: false for one that only stands for a disturbance, and so is left out of an estimate's `parameters`.
        least: for a signed parameter whose effect is cut off below its `value`, where that begins. IPOPT stays above.

    Raises:
        InputError: if a number is not finite, a spread is negative, or a positive parameter is not above 0.
    """

    name: str
    value: float
    std: float
    drift: float = 0.0
    positive: bool = True
    memory: float = math.inf
    trend: str | None = None
    listed: bool = True
    least: float | None = None

    def __post_init__(self) -> None:
        name = check_type(self.name, "a parameter's name", str)
        positive = check_flag(self.positive, f"positive of the parameter {name}")
        value = check_number(self.value, f"value of the parameter {name}")
        if positive and value <= 0:
            raise InputError(f"value of the parameter {name} should be above 0, not {value:g}, unless positive=False")
        check_number(self.std, f"std of the parameter {name}", least=0)
        check_number(self.drift, f"drift of the parameter {name}", least=0)
        check_number(self.memory, f"memory of the parameter {name}", above=0, infinite=True)
        if self.least is not None and (positive or check_number(self.least, f"least of the parameter {name}") >= value):
            raise InputError(f"least of the parameter {name} should be below its value, and needs positive=False")
        vars(self).update(value=value, positive=positive)
