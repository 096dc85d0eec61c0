"""Which series serve for training, validation and testing."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from adm1opt.errors import InputError
from adm1opt.files import StrPath, write_json
from adm1opt.schema.documents import read_bytes

FORMAT = 1
_MOST_BYTES = 100_000_000


@dataclass(frozen=True)
class Split:
    """Names of whole series. None is in two parts."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]

    @classmethod
    def of(cls, modes: Mapping[str, str], validation: float = 0.15, test: float = 0.15, seed: int = 0) -> Self:
        """From each series' mode by its name. Every mode gives those shares of its series, rounded up."""
        if not (validation >= 0 and test >= 0 and validation + test < 1):
            raise InputError(
                f"validation and test should be shares that add up to below 1, not {validation} and {test}"
            )
        rng, parts = np.random.default_rng(seed), [list[str]() for _ in range(3)]
        for mode in sorted(set(modes.values())):
            names = rng.permutation(sorted(name for name in modes if modes[name] == mode))
            counts = np.ceil(np.array([test, validation]) * len(names) - 1e-9).astype(int)
            if counts.sum() >= len(names):
                raise InputError(f"the mode {mode!r} has {len(names)} series, which leaves none for training")
            for part, own in zip(parts[::-1], np.split(names, counts.cumsum()), strict=True):
                part += own.tolist()
        return cls(*(tuple(sorted(part)) for part in parts))

    def save(self, path: StrPath) -> None:
        """As JSON."""
        write_json({"format": FORMAT, **asdict(self)}, path)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        content = read_bytes(Path(path), _MOST_BYTES)
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: is not JSON: {error}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InputError(f"{path}: is not a split of format {FORMAT}; if it is a newer one, upgrade adm1opt")
        seen: set[str] = set()
        for part in (parts := ("train", "validation", "test")):
            if not (isinstance(names := data.get(part), list) and all(isinstance(name, str) for name in names)):
                raise InputError(f"{path}: {part} should be a list of names")
            if shared := seen.intersection(names):
                raise InputError(f"{path}: the series {min(shared)!r} is in {part}, and in another part too")
            seen.update(names)
        return cls(*(tuple(data[part]) for part in parts))
