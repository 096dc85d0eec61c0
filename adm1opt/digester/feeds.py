"""A feed's inlet when its nitrogen, its speed or its inerts are not as its substrate's analysis says."""

from collections.abc import Mapping

from adm1opt.adm1da.species import POOLS
from adm1opt.dae.equations import Scalar, Values

_ROUNDING = 0.01  # The width over which the ends of a share, 0 and 1, are rounded off.


def adjust_inlet(inlet: Mapping[str, float], nitrogen: Scalar, speed: Scalar, inerts: Scalar) -> Values:
    """Return an inlet with other contents, in plain arithmetic. Its degradable COD and its pH stay as they are.

    Args:
        nitrogen: a factor on its ammonium, and on the ratio of its protein to its carbohydrate.
        speed: the share of its disintegrating solids that is moved from the slow pool to the fast one.
        inerts: a factor on its inert COD.
    """
    c: dict[str, Scalar] = dict(inlet)
    if not is_exactly(speed, 0):
        for slow, fast, _ in POOLS.values():
            if total := inlet[slow] + inlet[fast]:
                share = inlet[fast] / total + speed
                c[fast] = total * (round_ramp(share, _ROUNDING) - round_ramp(share - 1, _ROUNDING))
                c[slow] = total - c[fast]
    if not is_exactly(nitrogen, 1):
        protein, carbohydrate = (sum(inlet[pool] for pool in POOLS[polymer]) for polymer in ("pr", "ch"))
        if protein:
            rest = (protein + carbohydrate) / (nitrogen * protein + carbohydrate)
            c |= {pool: c[pool] * rest * nitrogen for pool in POOLS["pr"]}
            c |= {pool: c[pool] * rest for pool in POOLS["ch"]}
        c["S_an"] = c["S_an"] + (nitrogen - 1) * (inlet["S_IN"] - inlet["S_nh3"])
        c |= {name: nitrogen * inlet[name] for name in ("S_IN", "S_nh3")}
    return c | {name: inerts * inlet[name] for name in ("X_I", "S_I")}


def round_ramp(x: Scalar, width: float) -> Scalar:
    """Return max(0, x), rounded off over a `width`, in plain arithmetic."""
    return (x + (x**2 + width**2) ** 0.5) / 2


def is_exactly(value: Scalar, number: float) -> bool:
    """Return whether a value is this number, and no symbol or array that may come to differ from it."""
    return isinstance(value, int | float) and value == number
