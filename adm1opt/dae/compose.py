"""Composing one DAE from several units."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from adm1opt.dae.equations import Dae, Equations, Ops, Scalar, Values
from adm1opt.dae.names import qualify, qualify_keys, select_unit

# It gives some values from the whole's variables and inputs, from the outputs of the units so far, and from `ops`.
Wiring = Callable[[Values, Values, Ops], Values]


class Unit(NamedTuple):
    """A DAE as a part of a larger one.

    Attributes:
        wire: gives those of its inputs that come from other units, under its own names.
        internal: the inputs that only `wire` gives, and that the whole therefore lacks.
    """

    name: str
    dae: Dae
    wire: Wiring
    internal: tuple[str, ...] = ()


def connect(units: Sequence[Unit], inputs: Iterable[str], summarise: Wiring) -> Dae:
    """Return units as one DAE. Each may be wired to the variables of all, and to the outputs of those before it.

    Args:
        inputs: what the wiring reads besides the units' own inputs.
        summarise: gives the further outputs of the whole.
    """

    def equations(v: Values, ops: Ops) -> Equations:
        whole: tuple[dict[str, Scalar], ...] = {}, {}, {}
        for name, dae, wire, _ in units:
            named = replace(ops, share=partial(_share, ops, name))
            parts = dae.equations(select_unit(name, v) | dict(wire(v, whole[2], ops)), named)
            for collected, part in zip(whole, parts, strict=True):
                collected.update(qualify_keys(name, part))
        rates, residuals, outputs = whole
        return Equations(rates, residuals, outputs | dict(summarise(v, outputs, ops)))

    def join(key: str) -> dict[str, Any]:
        return {qualify(u.name, name): value for u in units for name, value in getattr(u.dae, key).items()}

    external = (qualify(u.name, name) for u in units for name in u.dae.inputs if name not in u.internal)
    return Dae(
        tuple(qualify(u.name, name) for u in units for name in u.dae.states),
        tuple(dict.fromkeys((*external, *inputs))),
        equations,
        join("algebraics"),
        frozenset(qualify(u.name, name) for u in units for name in u.dae.positive),
        join("floors"),
        {qualify(u.name, a): qualify(u.name, b) for u in units for a, b in u.dae.stand_ins.items()},
        join("step_limits"),
    )


def _share(ops: Ops, unit: str, name: str, value: Scalar) -> Scalar:
    return ops.share(qualify(unit, name), value)
