"""The two ways in which a job can fail."""

import difflib
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from typing import Any


class InputError(ValueError):
    """A file or argument is wrong. The message names the file, the place and the cause."""


class EmptyLog(InputError):
    """A log lacks what further rows may bring."""


class MissingExtra(InputError, ImportError):
    """What was asked for needs a library that is not installed."""


class SolverError(RuntimeError):
    """The input was understood, but a solver found no answer."""


def require(extra: str, purpose: str, *libraries: str) -> None:
    """Refuse a `purpose` whose libraries, which an `extra` brings, are not installed."""
    if missing := [name for name in libraries if find_spec(name) is None]:
        raise MissingExtra(f'{purpose} needs {missing[0]}; install it with: pip install "adm1opt[{extra}]"')


def check_names(names: Iterable[Any], known: Collection[str], kind: str) -> None:
    """Refuse the first name that is not known, and suggest the nearest one."""
    for name in names:
        if name not in known:
            raise InputError(f"unknown {kind} {name!r:.60}; {suggest(str(name), known)}")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one or, failing that, some of them."""
    spelled = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), spelled, n=1, cutoff=0.5):
        return f"did you mean {spelled[nearest[0]]!r}?"
    names = list(spelled.values())
    return f"choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}" if names else "there are none"
