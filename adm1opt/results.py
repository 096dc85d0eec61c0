"""Write results: tables as CSV, and the folder that holds the files of one run."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import csv

from adm1opt.errors import InputError
from adm1opt.files import (
    StrPath,
    check_outputs,
    is_among,
    make_folder,
    replace_atomically,
    report_write_errors,
    write_json,
    write_text,
)

TableOrParts = pd.DataFrame | Iterator[pd.DataFrame]
_MIN_ARROW_ROWS = 2000  # From here on Arrow writes a time series. It is several times as fast, but spells 1.0 as 1.
_MAX_CHUNK_ROWS = 20_000  # So many are formatted at once, since a table's text takes several times its memory.


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Return a table as CSV, with its index first. Numbers keep all their digits.

    An index named "time" holds either timestamps, which are written in ISO 8601, or days.
    """
    is_time_series = table.index.name == "time"
    if is_time_series:
        table = table.set_axis(table.index.map(lambda time: time.isoformat() if isinstance(time, date) else time))
    if not is_time_series or len(table) < _MIN_ARROW_ROWS or "sensor" in table:  # A sensor's name may need quotes.
        return table.to_csv(header=header, lineterminator="\n")
    rows = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    csv.write_csv(pa.Table.from_pandas(table.reset_index(), preserve_index=False, nthreads=1), rows, options)
    return table.iloc[:0].to_csv(header=header, lineterminator="\n") + str(rows.getvalue(), "utf-8")


def write_table(table: TableOrParts, path: StrPath) -> None:
    """Write a table as CSV. A long one may come in parts of any length."""
    with replace_atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for part in table if isinstance(table, Iterator) else [table]:
            # The chunks are equally long, so that no short last one is spelled differently from the others.
            count = len(part) // _MAX_CHUNK_ROWS + 1
            for i in range(count):
                chunk = part.iloc[i * len(part) // count : (i + 1) * len(part) // count]
                file.write(format_csv(chunk, header=file.tell() == 0))


@dataclass(frozen=True)
class ResultFolder:
    """The rules for a folder that holds the files of one run, and perhaps the user's own beside them.

    A new run replaces the files that an earlier one wrote, but never one that the user has added or changed.

    Attributes:
        record: The name of the JSON file that describes the run. Under `files` it has each other file's SHA-256 digest.
        list_names: Lists the run's files from an older record, which has no digests.
    """

    record: str
    list_names: Callable[[dict[str, Any]], Iterable[str]]

    def check(self, folder: StrPath, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
        """Refuse a folder in which these files cannot be written, or would replace any but an earlier run's."""
        out = Path(folder)
        is_new = not out.exists()
        paths = [out / name for name in dict.fromkeys([*names, self.record])]
        make_folder(out)
        try:
            check_outputs(paths, inputs)
        finally:
            if is_new:
                out.rmdir()
        earlier = [out / name for name in self._find_earlier(out)]
        for path in paths:
            if os.path.lexists(path) and not is_among(path, earlier):
                raise InputError(
                    f"{path}: would be overwritten, but is not as an earlier run left it; "
                    "move it away, or choose another folder"
                )

    def write(
        self,
        folder: StrPath,
        files: Mapping[str, TableOrParts | str],
        record: Mapping[str, Any],
        inputs: Iterable[Path] = (),
    ) -> None:
        """Put a run's tables and texts in the place of the earlier run's, once all of them are whole.

        A file of the earlier run stays if it is one of the `inputs`, or has been changed.
        """
        inputs = list(inputs)
        self.check(folder, files, inputs)
        out = make_folder(folder)
        earlier = self._find_earlier(out)
        kept = {name: digest for name, digest in earlier.items() if is_among(out / name, inputs)}
        with report_write_errors(folder), TemporaryDirectory(prefix=".", dir=out) as scratch:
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
        """Return the digest of each file that the folder's earlier run wrote, and that is unchanged."""
        # A record that is missing or malformed in any way means that there was no earlier run.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            record = json.loads((folder / self.record).read_bytes())
            if record.keys() >= {"format", "provenance"}:
                listed = record.get("files") or dict.fromkeys(self.list_names(record))
                listed[self.record] = None
                paths = [path for path in folder.iterdir() if path.name in listed and path.is_file()]
                found = {path.name: _digest(path) for path in paths}
                return {name: digest for name, digest in found.items() if listed[name] in (digest, None)}
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
