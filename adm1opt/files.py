"""Read the shipped data, and write files so that they are either whole or absent."""

import os
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from adm1opt.errors import InputError

StrPath = str | os.PathLike[str]


def data_folder(name: str) -> Path:
    """Return the folder "models" or "solvers". Both are installed in the package, but lie beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def read_shipped(folder: str, name: str) -> dict[str, Any]:
    """Read a TOML file from the folder "models" or "solvers". The result is shared, so do not change it."""
    return tomllib.loads((data_folder(folder) / f"{name}.toml").read_text(encoding="utf-8"))


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which takes the place of `path` once the block has succeeded."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        with report_write_errors(path):
            yield scratch
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def report_write_errors(path: StrPath) -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input or each other."""
    taken = list(filter(None, inputs))
    for path in filter(None, outputs):
        target = path.resolve()
        if is_among(target, taken):
            raise InputError(f"{path}: is also another of this command's files, and would be overwritten")
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: is not a plain file")
        if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
            raise InputError(f"{path}: cannot be written: its folder does not exist or is read-only")
        taken.append(target)


def is_among(path: Path, others: Iterable[Path]) -> bool:
    """Tell whether a path is the same file as one of the others. Links count as the files that they lead to."""
    return any(
        path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        for other in others
    )


def make_folder(path: StrPath) -> Path:
    """Make a folder and its parents if need be, and return it."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made: {error.strerror}") from error
    return Path(path)


def write_text(text: str, path: StrPath) -> None:
    """Write a text in UTF-8."""
    with replace_atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(data: Any, path: StrPath) -> None:
    """Write JSON, in which times become ISO 8601 text, and numbers that are not finite become null."""
    from pydantic_core import to_json

    def convert(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    write_text(to_json(data, indent=1, inf_nan_mode="null", fallback=convert).decode() + "\n", path)
