"""The package's exceptions, and checks that raise them with a helpful message."""

import difflib
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from typing import Any

_MAX_LISTED = 12  # names in one message


class InputError(ValueError):
    """A file or an argument is wrong. The message names the file, the place and the cause.

    Example:
        >>> try:
        ...     ao.twin(plant, mode="lowhigh")
        ... except ao.InputError as error:
        ...     print(error)
        unknown mode 'lowhigh'; did you mean 'low_high'?
    """


class EmptyLog(InputError):
    """A log has too little in it so far. A caller that follows a growing file can wait for more rows."""


class MissingExtra(InputError, ImportError):
    """What was asked for needs a library that is not installed."""


class SolverError(RuntimeError):
    """The input was understood, but an integration, an optimisation or an estimator found no answer.

    Attributes:
        attempt: from an estimator, the nearest that it came to an estimate, if it came that far. It is not to be
            believed, but its `plot()` and `ao.report` of it show what went wrong.
    """

    attempt: Any = None


def require_extra(extra: str, purpose: str, *libraries: str) -> None:
    """Raise `MissingExtra` unless the `libraries` that a `purpose` needs are installed. The `extra` brings them."""
    if missing := [name for name in libraries if find_spec(name) is None]:
        raise MissingExtra(f'{purpose} needs {missing[0]}; install it with: pip install "adm1opt[{extra}]"')


def check_names(names: Iterable[Any], known: Collection[str], kind: str) -> None:
    """Refuse the first name that is not known, and suggest the nearest one."""
    for name in names:
        if name not in known:
            raise InputError(f"unknown {kind} {name!r:.60}; {suggest_name(str(name), known)}")


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest known one or, failing that, some of them."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0.5):
        return f"did you mean {spellings[nearest[0]]!r}?"
    names = list(spellings.values())
    if len(names) > _MAX_LISTED:
        names[_MAX_LISTED:] = ["..."]
    return f"choose from {', '.join(names)}" if names else "there are none"
