"""A feed's inlet where it is not as its substrate's analysis says: as it is logged, and as it is estimated."""

from adm1opt.adm1da.feedstock import SHARES_OF_SOLIDS, compose
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import POOLS
from adm1opt.dae.equations import Scalar, Values, round_ramp
from adm1opt.plant.plant import Plant

_ROUNDING = 0.01  # The width over which the ends of a share, 0 and 1, are rounded off.


def find_logged_inlet(plant: Plant, name: str, controls: Values) -> tuple[Values, Scalar]:
    """Return what a m³ of a feed holds, ash included, and the factor of its logged content on all of that.

    A logged concentration is what it is at any content. What the `controls` lack is as the plant file states it.
    """
    feed = plant.feeds[name]
    content = controls.get(f"{name}.content", 1)
    logged = {
        key: controls[f"{name}.{key}"] / (1 if key in SHARES_OF_SOLIDS else content)
        for key in feed.composition
        if f"{name}.{key}" in controls
    }
    return compose(feed.analysis, logged) if logged else {**feed.inlet, "ash": feed.contents.ash}, content


def adjust_inlet(inlet: Values, nitrogen: Scalar, speed: Scalar, inerts: Scalar) -> Values:
    """Return an inlet with other contents, in plain arithmetic. Its degradable COD and its pH stay as they are.

    Args:
        nitrogen: a factor on its ammonium, and on the ratio of its protein to its carbohydrate.
        speed: the share of its disintegrating solids that is moved from the slow pool to the fast one.
        inerts: a factor on its inert COD.
    """
    c: dict[str, Scalar] = dict(inlet)
    if not is_exactly(speed, 0):
        for slow, fast, _ in POOLS.values():
            if not is_exactly(total := inlet[slow] + inlet[fast], 0):
                share = inlet[fast] / (total + TINY) + speed
                c[fast] = total * (round_ramp(share, _ROUNDING) - round_ramp(share - 1, _ROUNDING))
                c[slow] = total - c[fast]
    if not is_exactly(nitrogen, 1):
        protein, carbohydrate = (sum(inlet[pool] for pool in POOLS[polymer]) for polymer in ("pr", "ch"))
        if not is_exactly(protein, 0):
            rest = (protein + carbohydrate) / (nitrogen * protein + carbohydrate + TINY)
            c |= {pool: c[pool] * rest * nitrogen for pool in POOLS["pr"]}
            c |= {pool: c[pool] * rest for pool in POOLS["ch"]}
        c["S_an"] = c["S_an"] + (nitrogen - 1) * (inlet["S_IN"] - inlet["S_nh3"])
        c |= {name: nitrogen * inlet[name] for name in ("S_IN", "S_nh3")}
    return c | {name: inerts * inlet[name] for name in ("X_I", "S_I")}


def is_exactly(value: Scalar, number: float) -> bool:
    """Return whether a value is this number, and no symbol or array that may come to differ from it."""
    return isinstance(value, int | float) and value == number
