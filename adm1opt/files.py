"""Reading shipped data, and writing files that are either whole or absent."""

import os
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adm1opt.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]
_LONG = 2000  # rows, from which Arrow writes a result: it is several times as fast, but spells 1.0 as 1


def data_folder(name: str) -> Path:
    """`models` or `solvers`. They are installed within the package, but lie beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def shipped(folder: str, name: str) -> dict[str, Any]:
    """A TOML file from the package's `models` or `solvers` folder. The result is shared: do not change it."""
    return tomllib.loads((data_folder(folder) / f"{name}.toml").read_text(encoding="utf-8"))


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


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input or each other."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        target = path.resolve()
        if any(target == other or (target.exists() and other.exists() and target.samefile(other)) for other in taken):
            raise InputError(f"{path}: is also another of this command's files, and would be overwritten")
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: is not a plain file")
        if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
            raise InputError(f"{path}: cannot be written: its folder does not exist or is read-only")
        taken.append(target)


def make_folder(path: StrPath) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made: {error.strerror}") from error
    return Path(path)


def write_text(text: str, path: StrPath) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(data: Any, path: StrPath) -> None:
    """Times become ISO 8601 text, and numbers that are not finite become null."""
    from pydantic_core import to_json

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    write_text(to_json(data, indent=1, inf_nan_mode="null", fallback=plain).decode() + "\n", path)


def as_csv(table: "pd.DataFrame", header: bool = True) -> str:
    """The text of a table with its index first. Times are ISO 8601, and numbers keep all their digits."""
    if table.index.name == "time":
        table = table.set_axis(table.index.map(lambda time: time.isoformat()))
    if len(table) < _LONG or table.index.name != "time" or "sensor" in table:  # a sensor's name may need quotes
        return table.to_csv(header=header, lineterminator="\n")
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import csv

    rows, options = pa.BufferOutputStream(), csv.WriteOptions(include_header=False, quoting_style="none")
    csv.write_csv(pa.Table.from_pandas(table.reset_index(), preserve_index=False, nthreads=1), rows, options)
    return table.iloc[:0].to_csv(header=header, lineterminator="\n") + str(rows.getvalue(), "utf-8")


def write_table(table: "pd.DataFrame | Iterator[pd.DataFrame]", path: StrPath) -> None:
    """A long one may come in parts."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for i, part in enumerate(table if isinstance(table, Iterator) else _parts(table)):
            file.write(as_csv(part, header=not i))


def _parts(table: "pd.DataFrame") -> Iterator["pd.DataFrame"]:
    """Of equal length, so that all are spelled alike. A whole table's text would take several times its memory."""
    count = len(table) // (10 * _LONG) + 1
    return (table.iloc[i * len(table) // count : (i + 1) * len(table) // count] for i in range(count))
