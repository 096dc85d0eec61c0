"""Reading shipped data, and writing files that are either whole or absent."""

import hashlib
import json
import os
import tomllib
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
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
def read_shipped(folder: str, name: str) -> dict[str, Any]:
    """A TOML file from the package's `models` or `solvers` folder. The result is shared: do not change it."""
    return tomllib.loads((data_folder(folder) / f"{name}.toml").read_text(encoding="utf-8"))


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which takes the place of `path` once the block has succeeded."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        with _writing(path):
            yield scratch
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _writing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input or each other."""
    taken = list(filter(None, inputs))
    for path in filter(None, outputs):
        target = path.resolve()
        if _is_among(target, taken):
            raise InputError(f"{path}: is also another of this command's files, and would be overwritten")
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: is not a plain file")
        if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
            raise InputError(f"{path}: cannot be written: its folder does not exist or is read-only")
        taken.append(target)


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    """Links count as the files that they lead to."""
    return any(
        path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        for other in others
    )


def make_folder(path: StrPath) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made: {error.strerror}") from error
    return Path(path)


def write_text(text: str, path: StrPath) -> None:
    with replace_atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(data: Any, path: StrPath) -> None:
    """Times become ISO 8601 text, and numbers that are not finite become null."""
    from pydantic_core import to_json

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    write_text(to_json(data, indent=1, inf_nan_mode="null", fallback=plain).decode() + "\n", path)


def format_csv(table: "pd.DataFrame", header: bool = True) -> str:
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
    """A long one may come in parts, of any length."""
    parts = (part for given in (table if isinstance(table, Iterator) else [table]) for part in _parts(given))
    with replace_atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for i, part in enumerate(parts):
            file.write(format_csv(part, header=not i))


def _parts(table: "pd.DataFrame") -> Iterator["pd.DataFrame"]:
    """Of equal length, so that all are spelled alike. A whole table's text would take several times its memory."""
    count = len(table) // (10 * _LONG) + 1
    return (table.iloc[i * len(table) // count : (i + 1) * len(table) // count] for i in range(count))


@dataclass(frozen=True)
class ResultFolder:
    """A kind of folder that holds the files of one run, and perhaps the user's own beside them.

    Attributes:
        record: the JSON file that describes the run. Under `files` it has the SHA-256 digest of each of the others.
        list_names: the run's files according to a record that has no digests.
    """

    record: str
    list_names: Callable[[dict[str, Any]], Iterable[str]]

    def check(self, folder: StrPath, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
        """Refuse a folder in which these files cannot be written, or would replace any but an earlier run's."""
        out = Path(folder)
        new, paths = not out.exists(), [out / name for name in dict.fromkeys([*names, self.record])]
        make_folder(out)
        try:
            check_outputs(paths, inputs)
        finally:
            if new:
                out.rmdir()
        earlier = [out / name for name in self._find_earlier(out)]
        for path in paths:
            if os.path.lexists(path) and not _is_among(path, earlier):
                raise InputError(
                    f"{path}: would be overwritten, but is not as an earlier run left it; "
                    "move it away, or choose another folder"
                )

    def write(
        self,
        folder: StrPath,
        files: Mapping[str, "pd.DataFrame | Iterator[pd.DataFrame] | str"],
        record: Mapping[str, Any],
        inputs: Iterable[Path] = (),
    ) -> None:
        """Put a run's tables and texts in the place of the earlier run's, once all of them are whole.

        A file of the earlier run stays if it is one of the `inputs`, or has been changed.
        """
        self.check(folder, files, inputs := list(inputs))
        earlier = self._find_earlier(out := make_folder(folder))
        kept = {name: digest for name, digest in earlier.items() if _is_among(out / name, inputs)}
        with _writing(folder), TemporaryDirectory(prefix=".", dir=out) as scratch:
            for name, content in files.items():
                if isinstance(content, str):
                    write_text(content, Path(scratch, name))
                else:
                    write_table(content, Path(scratch, name))
            digests = {name: _digest(Path(scratch, name)) for name in files}
            write_json({**record, "files": digests | kept}, Path(scratch, self.record))
            for name in earlier.keys() - {*kept, *files, self.record}:
                (out / name).unlink()
            for name in [*files, self.record]:
                Path(scratch, name).replace(out / name)

    def _find_earlier(self, folder: Path) -> dict[str, str]:
        """The digest of each file that the folder's earlier run wrote, and that is unchanged."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            record = json.loads((folder / self.record).read_bytes())
            if record.keys() >= {"format", "provenance"}:
                listed = record.get("files") or dict.fromkeys(self.list_names(record))
                listed[self.record] = None
                found = {
                    path.name: _digest(path) for path in folder.iterdir() if path.name in listed and path.is_file()
                }
                return {name: digest for name, digest in found.items() if listed[name] in (digest, None)}
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
