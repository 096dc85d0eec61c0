"""Reading shipped data, and writing files that are either whole or absent."""

import os
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from adm1opt.errors import InputError

StrPath = str | os.PathLike[str]


@cache
def shipped(folder: str, name: str) -> dict[str, Any]:
    """A TOML file from the package's `models` or `solvers` folder. The result is shared: do not change it."""
    return tomllib.loads(files(f"adm1opt.{folder}").joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which takes the place of `path` once the block has succeeded."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)
