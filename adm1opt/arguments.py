"""Checks of the arguments of Python calls. Each returns the argument in its plain form, or raises `InputError`.

A class of settings declares the check of each field with `setting`.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from adm1opt.arrays import Array, Bool, Float
from adm1opt.errors import InputError

Kind = TypeVar("Kind")


def setting(
    default: Any, check: Callable[..., Any], *, runs_code: bool = False, hidden: bool = False, **limits: Any
) -> Any:
    """Declare a field of a `Settings` class.

    Args:
        default: its default. If that is None, then None passes the check.
        check: takes the value, the field's name and the `limits`, and returns the value in its plain form.
        runs_code: whether the value can run code. No file holds such a setting.
        hidden: whether it is neither printed, nor compared, nor among a checkpoint's settings.
    """
    metadata = {"check": partial(check, **limits), "runs_code": runs_code}
    initial = {"default_factory": dict} if default == {} else {"default": default}
    return field(**initial, repr=not hidden, compare=not hidden, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """The base of frozen dataclasses whose fields are declared with `setting`. It checks each when it is made."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if "check" in declared.metadata and not (value is None and declared.default is None):
                vars(self)[declared.name] = declared.metadata["check"](value, declared.name)


def check_number(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    least: float | None = None,
    most: float | None = None,
    infinite: bool = False,
) -> float:
    """Return a number as a float. It must be finite unless `infinite` is set."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    if (
        is_number
        and (math.isfinite(value) or (infinite and value == math.inf))
        and (above is None or value > above)
        and (least is None or value >= least)
        and (most is None or value <= most)
    ):
        return float(value)
    wanted = "a number" if infinite else "a finite number"
    if above is not None:
        wanted += f" above {above:g}"
    if least is not None:
        wanted += f" from {least:g} on" if most is None else f" from {least:g} to {most:g}"
    raise InputError(f"{name} should be {wanted}, not {value if is_number else repr(value)!s:.60}")


def check_count(value: Any, name: str, least: int = 0) -> int:
    """Return a whole number as an int."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} should be a whole number from {least} on, not {value!r:.60}")
    return int(value)


def check_flag(value: Any, name: str) -> bool:
    """Return True or False. Anything else is refused, since a text such as "no" would count as true."""
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} should be True or False, not {value!r:.60}")
    return bool(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """Return one of some words."""
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} should be {' or '.join(map(repr, choices))}, not {value!r:.60}")
    return value


def check_function(value: Any, name: str) -> Callable[..., Any]:
    """Return something that can be called."""
    if not callable(value):
        raise InputError(f"{name} should be a function, not {value!r:.60}")
    return value


def check_type(value: Any, name: str, kind: type[Kind]) -> Kind:
    """Return an instance of a class."""
    if not isinstance(value, kind):
        raise InputError(f"{name} should be of the type {kind.__name__}, not {type(value).__name__}")
    return value


def check_mapping(value: Any, name: str) -> dict[Any, Any]:
    """Return a mapping, or a pandas Series, as a dict."""
    if not hasattr(value, "items"):
        raise InputError(f"{name} should be a dict, not {value!r:.60}")
    return dict(value.items())


def check_items(value: Any, name: str, kind: type[Kind]) -> tuple[Kind, ...]:
    """Return a sequence of instances of a class as a tuple. One instance alone stands for a sequence of one."""
    if isinstance(value, kind):
        return (value,)
    if not isinstance(value, Iterable) or isinstance(value, Set | Mapping):
        raise InputError(f"{name} should be a list or tuple of {kind.__name__}, not {value!r:.60}")
    return tuple(check_type(item, f"each of {name}", kind) for item in value)


def check_distinct(names: Iterable[str], place: str) -> None:
    """Refuse a name that occurs twice."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{repeated[0]!r} is named twice among {place}")


def check_array(
    value: Any, name: str, shape: tuple[int, ...] | None = None, *, finite: bool = True
) -> Float[Array, "..."]:
    """Return numbers as a new array of floats. Given a `shape`, one number alone stands for every entry."""
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they are of the type {array.dtype}")
        array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} should be plain numbers: {error}") from error
    if shape is not None and not array.ndim:
        array = np.full(shape, array)
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} should have the shape {shape}, not {array.shape}")
    if finite:
        check_entries(np.isfinite(array), array, name, "finite")
    return array


def check_entries(valid: Bool[Array, "..."], array: Float[Array, "..."], name: str, wanted: str) -> None:
    """Refuse the first entry of an array that is not `valid`, and say where it is."""
    if not valid.all():
        index = tuple(np.argwhere(~valid)[0].tolist())
        raise InputError(f"{name}{list(index) if index else ''} should be {wanted}, not {array[index]:g}")
