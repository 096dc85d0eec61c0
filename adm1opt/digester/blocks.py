"""Blocks of states, which a filter may correct while it leaves the others to the model."""

from collections.abc import Iterable

from adm1opt.adm1da.species import BASE_OF, BLOCKS, STATES
from adm1opt.errors import check_names
from adm1opt.inference.model import Model

# What goes with a state: its base, and the coordinates that stand for it.
_COMPANIONS = {
    **{pair: (base,) for pair, base in BASE_OF.items()},
    **{"S_IC": ("S_hco3", "S_co2"), "S_IN": ("S_nh3", "sum_IN"), "p_h2": ("h2_per_co2",), "p_ch4": ("ch4_per_co2",)},
}


def open_loop(model: Model, chosen: Iterable[str] | None, digester: bool) -> frozenset[str]:
    """The coordinates and states outside the `chosen` blocks. Each state of any other model is a block of its own."""
    if chosen is None:
        return frozenset()
    blocks = BLOCKS if digester else {name: (name,) for name in model.dae.coordinates}
    check_names(chosen, blocks, "block")
    states = {state for name in chosen for state in blocks[name]}
    corrected = states | {other for state in states for other in _COMPANIONS.get(state, ()) if digester}
    return frozenset({*model.dae.coordinates, *(STATES if digester else ())} - corrected)
