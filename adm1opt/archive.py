"""The container of checkpoints, PINN fits and observers: a NumPy archive with one JSON text that names its arrays.

A format's schema is a list of `Record`s. It fixes the tags and field names that the file holds, so Python classes and
attributes can be renamed without changing the file. Loading builds only the classes of the schema, and runs no code.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from adm1opt.errors import InputError
from adm1opt.files import StrPath, replace_atomically

_MAX_BYTES = 1e9


class Record:
    """How the objects of one class are stored.

    Args:
        tag: their name in the file. It never changes.
        kind: the class or, for what only older formats hold, a function that takes the fields.
        fields: the names of the stored fields, which never change either, separated by spaces. Where the attribute has
            another name, that follows a colon: `"mean guide:linearisation"`.
    """

    def __init__(self, tag: str, kind: Callable[..., Any], fields: str) -> None:
        self.tag = tag
        self.kind = kind
        self.attributes = {field.partition(":")[0]: field.rpartition(":")[2] for field in fields.split()}


Schema = Sequence[Record]


@dataclass(frozen=True)
class Archive:
    """A kind of file, and the version of its format that is written."""

    kind: str
    version: int

    def write(self, path: StrPath, content: Mapping[str, Any], schema: Schema) -> None:
        """Write `content`, which must name its `method`. An old file is replaced only once the new one is whole."""
        arrays: dict[int, tuple[str, Any]] = {}
        packed = _pack(content, arrays, {record.kind: record for record in schema})
        text = json.dumps({"format": self.version, "content": packed})
        named: dict[str, Any] = {self.kind: np.frombuffer(text.encode(), np.uint8), **dict(arrays.values())}
        with replace_atomically(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **named)
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power cut could leave the new name on an empty file.

    @contextmanager
    def open(self, path: StrPath, get_schema: Callable[[str], Schema]) -> Iterator[dict[str, Any]]:
        """Yield a file's content, with the version that wrote it under `format`.

        Args:
            get_schema: gives the schema for the method that the file names.

        Raises:
            InputError: if the file cannot be read or is too new, or if the block fails on a missing or wrong entry.
        """
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > _MAX_BYTES:
                    raise InputError(f"{path}: holds more than {_MAX_BYTES / 1e9:g} GB, which no {self.kind} does")
                header = json.loads(archive[self.kind].tobytes())
                if (found := header["format"]) not in range(1, self.version + 1):
                    raise InputError(f"{path}: has format {found}, and this adm1opt reads {self.version}; upgrade it")
                records = {record.tag: record for record in get_schema(header["content"]["map"]["method"])}
                content = _unpack(header["content"], cache(archive.__getitem__), records)
            yield content | {"format": found}
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path}: is not an adm1opt {self.kind} file, or is damaged") from error


def _pack(item: Any, arrays: dict[int, tuple[str, Any]], records: Mapping[Any, Record]) -> Any:
    """Turn an item into JSON data. Arrays are put into `arrays` by identity, since the states of a run share many."""
    if isinstance(item, np.ndarray):
        return {"array": arrays.setdefault(id(item), (str(len(arrays)), item))[0]}
    if record := records.get(type(item)):
        fields = {name: getattr(item, attribute) for name, attribute in record.attributes.items()}
        return {"class": record.tag, **_pack(fields, arrays, records)}
    if isinstance(item, Mapping):
        return {"map": {name: _pack(value, arrays, records) for name, value in item.items()}}
    if type(item) in (list, tuple):
        return [_pack(entry, arrays, records) for entry in item]
    if isinstance(item, tuple) or is_dataclass(item):  # JSON would silently write a named tuple as a list.
        raise TypeError(f"the schema has no Record for {type(item).__name__}; an estimator lists its own in `records`")
    return item.item() if isinstance(item, np.generic) else item


def _unpack(item: Any, get_array: Callable[[str], Any], records: Mapping[str, Record]) -> Any:
    if isinstance(item, list):
        return tuple(_unpack(entry, get_array, records) for entry in item)
    if not isinstance(item, dict):
        return item
    if "array" in item:
        return get_array(item["array"])
    values = {name: _unpack(value, get_array, records) for name, value in item["map"].items()}
    if "class" not in item:
        return values
    record = records[item["class"]]
    return record.kind(**{record.attributes[name]: value for name, value in values.items()})
