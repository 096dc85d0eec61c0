"""How long runs say where they are."""

from collections.abc import Callable

# Takes the name of a stage, and the share of it that is done or None if that is unknown.
Progress = Callable[[str, float | None], None]


def silent(stage: str, done: float | None) -> None:
    """Tell nobody."""
