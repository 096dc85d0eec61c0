"""The names in a DAE that is composed of units. Each of a unit's begins with the unit's own name and a dot."""

from collections.abc import Mapping
from typing import Any, TypeVar

Item = TypeVar("Item")


def qualify(unit: str, name: str) -> str:
    """Return what the whole calls one of a unit's names. A unit that has no name keeps its names as they are."""
    return f"{unit}.{name}" if unit else name


def get_local_name(name: str) -> str:
    """Return a name without that of its unit."""
    return name.rpartition(".")[2]


def get_unit_name(name: str) -> str:
    """Return the name of the unit that a name belongs to, or "" if it belongs to the whole."""
    return name.rpartition(".")[0]


def qualify_keys(unit: str, values: Mapping[str, Item]) -> dict[str, Item]:
    """Return a unit's values under the whole's names."""
    return {qualify(unit, name): value for name, value in values.items()}


def select_unit(unit: str, values: Any) -> dict[str, Any]:
    """Return a unit's values under its own names, from a mapping or a table that has the whole's."""
    prefix = qualify(unit, "")
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
