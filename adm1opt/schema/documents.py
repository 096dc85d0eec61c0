"""Reading the small files that people write by hand, and saying what is wrong with them."""

import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import chardet
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from adm1opt.errors import InputError, check_names
from adm1opt.schema import units

MAX_BYTES = 250_000
MAX_DEPTH = 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = b"" if (too_large := path.stat().st_size > limit) else file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from error
    if too_large or len(content) > limit:
        raise InputError(f"{path}: is larger than the limit of {limit / 1e6:g} MB")
    return content


def decode(content: bytes, encoding: str | None = None) -> str:
    """Bytes as text. Unless an `encoding` is given, it is UTF-8, UTF-16 or Windows-1252."""
    found = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    return content.decode(found or "utf-8")


def read_toml(path: Path) -> dict[str, Any]:
    with _parsing(path, "TOML"):
        return _shallow(tomllib.loads(_text(path)))


def read_yaml(path: Path) -> dict[str, Any]:
    """A flat mapping with its values as text, so that YAML's own guesses (010 is eight) play no part."""
    import yaml

    with _parsing(path, "YAML", yaml.YAMLError):
        root = yaml.compose(_text(path), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("expected lines such as 'TS: 80'")
        if nested := [node for pair in root.value for node in pair if not isinstance(node, yaml.ScalarNode)]:
            raise ValueError(f"expected a single value at line {nested[0].start_mark.line + 1}")
        return _once_each((key.value, value.value) for key, value in root.value)


def read_xml(path: Path) -> dict[str, Any]:
    """The names and values of the `<param name="..." value="..."/>` elements."""
    from defusedxml import ElementTree

    with _parsing(path, "XML", ElementTree.ParseError, LookupError):
        params = ElementTree.fromstring(read_bytes(path, MAX_BYTES)).iterfind(".//{*}param")
        return _once_each((param.get("name", "").strip(), param.get("value", param.text)) for param in params)


def _text(path: Path) -> str:
    """A file's text with plain line ends, and without the no-break spaces that pasting brings."""
    return "\n".join(decode(read_bytes(path, MAX_BYTES)).replace("\u00a0", " ").splitlines())


@contextmanager
def _parsing(path: Path, language: str, *errors: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = (ValueError, *errors)
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{path}: is nested more than {MAX_DEPTH} levels deep") from error
    except faults as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"{getattr(error, 'problem', '')} at line {mark.line + 1}" if mark else str(error).partition("\n")[0]
        raise InputError(f"{path}: cannot be read as {language}: {cause}") from error


def _shallow(data: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        _shallow(child, depth + 1)
    return data


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"{key!r} is given twice")
        data[key] = value
    return data


def check_format(version: Any, newest: int) -> None:
    if type(version) is int and version > newest:
        raise ValueError(f"format {version} is newer than this version of adm1opt reads ({newest}); upgrade adm1opt")
    if str(version) != str(newest):
        raise ValueError(f"format: should be {newest}, not {version!r:.60}")


def merge_tables(old: Any, new: Any) -> Any:
    """Nested tables, with `new` laid over `old`. A value of None removes its key."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    both = {**old, **{key: merge_tables(old.get(key), value) for key, value in new.items()}}
    return {key: value for key, value in both.items() if value is not None}


def respell_keys(table: Mapping[Any, Any], known: Collection[str], kind: str) -> dict[str, Any]:
    """A table with its keys as `known` spells them. Letter case and spaces do not count, unless two names differ so."""

    def folded(name: Any) -> str:
        return "_".join(str(name).casefold().split())

    alike = Counter(map(folded, known))
    spelled = {folded(name): name for name in known if alike[folded(name)] == 1}
    pairs = [(key if key in known else spelled.get(folded(key), key), value) for key, value in table.items()]
    check_names([key for key, _ in pairs], known, kind)
    return _once_each(pairs)


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Turn a failed check into an `InputError` that names the source and the key."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{source}: {_first_fault(error)}") from error
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{key} is missing"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    shapes = {"model_type": "should be a table", "dict_type": "should be a table", "tuple_type": "should be a list"}
    cause = shapes.get(fault["type"]) or fault["msg"].removeprefix("Input ").partition(", unable")[0]
    return f"{key}: {cause}, not {fault['input']!r:.60}".removeprefix(": ")


def _as_typed(value: Any) -> Any:
    """Text with a decimal comma is a number too, unless that comma may be one for thousands."""
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    if isinstance(value, str) and re.fullmatch(r"\s*-?(0,\d+|\d+,(\d\d?|\d{4,}))\s*", value):
        return value.replace(",", ".")
    return value


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_typed)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
RelativeError = Annotated[Number, Field(ge=0, le=1)]
Duration = Annotated[timedelta, PlainValidator(units.parse_duration), PlainSerializer(units.format_duration)]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(BaseModel):
    """A table of a plant or study file."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        return respell_keys(data, cls.model_fields, "key") if isinstance(data, Mapping) else data

    def _default(self, **values: Any) -> None:
        """Fill in keys that the file leaves out. They still count as left out, so they follow later updates."""
        vars(self).update({key: value for key, value in values.items() if key not in self.model_fields_set})
