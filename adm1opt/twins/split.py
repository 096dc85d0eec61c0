"""A split of whole time series into those for training, validation and testing."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from adm1opt.errors import InputError
from adm1opt.files import StrPath, write_json
from adm1opt.schema.documents import read_bytes

_FORMAT = 1
_MAX_BYTES = 100_000_000
_PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    """The names of whole series, in three parts that share none.

    Attributes:
        train: The series to train on.
        validation: The series by which to choose settings and stop training.
        test: The series that are kept for the final score.

    Example:
        >>> split = ao.Split.of({f"run_{i}": "low_high" for i in range(10)}, validation=0.2, test=0.1)
        >>> len(split.train), len(split.validation), len(split.test)
        (7, 2, 1)
        >>> split.save("split.json")
        >>> ao.Split.load("split.json") == split
        True
    """

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]

    @classmethod
    def of(cls, modes: Mapping[str, str], validation: float = 0.15, test: float = 0.15, seed: int = 0) -> Self:
        """Split series at random, stratified by their modes.

        Args:
            modes: Each series' mode, by the series' name.
            validation: The share of each mode's series that serves for validation. Their number is rounded up.
            test: The same for testing.
            seed: The seed of the draw.

        Returns:
            The split, with the names sorted in each part.

        Raises:
            InputError: A share is negative, or they leave a mode no series for training.
        """
        if not (validation >= 0 and test >= 0 and validation + test < 1):
            raise InputError(
                f"validation and test should be shares that add up to below 1, not {validation} and {test}"
            )
        rng = np.random.default_rng(seed)
        parts: dict[str, list[str]] = {"test": [], "validation": [], "train": []}
        for mode in sorted(set(modes.values())):
            names = rng.permutation(sorted(name for name in modes if modes[name] == mode))
            counts = np.ceil(np.array([test, validation]) * len(names) - 1e-9).astype(int)
            if counts.sum() >= len(names):
                raise InputError(f"the mode {mode!r} has {len(names)} series, which leaves none for training")
            for part, drawn in zip(parts.values(), np.split(names, counts.cumsum()), strict=True):
                part += drawn.tolist()
        return cls(*(tuple(sorted(parts[part])) for part in _PARTS))

    def save(self, path: StrPath) -> None:
        """Write the split as JSON.

        Args:
            path: The file, which is replaced if it exists.

        Raises:
            InputError: It cannot be written.
        """
        write_json({"format": _FORMAT, **asdict(self)}, path)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a split.

        Args:
            path: A file that `save` wrote.

        Returns:
            The split.

        Raises:
            InputError: The file cannot be read, is no split of this format, or has a series in two parts.
        """
        content = read_bytes(Path(path), _MAX_BYTES)
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: is not JSON: {error}") from None
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise InputError(f"{path}: is not a split of format {_FORMAT}; if it is a newer one, upgrade adm1opt")
        seen: set[str] = set()
        for part in _PARTS:
            names = data.get(part)
            if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
                raise InputError(f"{path}: {part} should be a list of names")
            if shared := seen.intersection(names):
                raise InputError(f"{path}: the series {min(shared)!r} is in {part}, and in another part too")
            seen.update(names)
        return cls(*(tuple(data[part]) for part in _PARTS))
