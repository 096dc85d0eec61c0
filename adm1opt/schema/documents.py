"""Reading the small files that people write by hand, checking their tables, and saying what is wrong with them."""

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
    """Read a file, and refuse one of more than `limit` bytes."""
    try:
        with path.open("rb") as file:
            # A pipe states no size, so what is read is measured too.
            if path.stat().st_size <= limit and len(content := file.read(limit + 1)) <= limit:
                return content
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from error
    raise InputError(f"{path}: is larger than the limit of {limit / 1e6:g} MB")


def decode(content: bytes, encoding: str | None = None) -> str:
    """Decode bytes as text. Unless an `encoding` is given, it is UTF-8, UTF-16 or Windows-1252."""
    found = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    return content.decode(found or "utf-8")


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file."""
    with _explain_parse_errors(path, "TOML"):
        data = tomllib.loads(_read_text(path))
        _check_depth(data)
        return data


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a flat YAML mapping. Values stay text, so that YAML's guesses (010 is eight) play no part."""
    import yaml

    with _explain_parse_errors(path, "YAML", yaml.YAMLError):
        root = yaml.compose(_read_text(path), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("expected lines such as 'TS: 80'")
        if nested := [node for pair in root.value for node in pair if not isinstance(node, yaml.ScalarNode)]:
            raise ValueError(f"expected a single value at line {nested[0].start_mark.line + 1}")
        return _build_table((key.value, value.value) for key, value in root.value)


def read_xml(path: Path) -> dict[str, Any]:
    """Read the names and values of an XML file's `<param name="..." value="..."/>` elements."""
    from defusedxml import ElementTree

    with _explain_parse_errors(path, "XML", ElementTree.ParseError, LookupError):
        params = ElementTree.fromstring(read_bytes(path, MAX_BYTES)).iterfind(".//{*}param")
        return _build_table((param.get("name", "").strip(), param.get("value", param.text)) for param in params)


def _read_text(path: Path) -> str:
    """Read a file's text with plain line ends, and without the no-break spaces that pasting brings."""
    return "\n".join(decode(read_bytes(path, MAX_BYTES)).replace("\u00a0", " ").splitlines())


@contextmanager
def _explain_parse_errors(path: Path, language: str, *parser_errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's error into an `InputError` that names the file and the cause."""
    errors: tuple[type[Exception], ...] = (ValueError, *parser_errors)
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not text; save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{path}: is nested more than {MAX_DEPTH} levels deep") from error
    except errors as error:
        mark = getattr(error, "problem_mark", None)  # YAML's errors have one
        cause = f"{getattr(error, 'problem', '')} at line {mark.line + 1}" if mark else str(error).partition("\n")[0]
        raise InputError(f"{path}: cannot be read as {language}: {cause}") from error


def _check_depth(data: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            _check_depth(child, depth + 1)


def _build_table(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return keys and values as a dictionary, and refuse a key that comes twice."""
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"{key!r} is given twice")
        table[key] = value
    return table


def check_format(version: Any, newest: int) -> None:
    """Refuse a file whose `format` key is not `newest`."""
    if type(version) is int and version > newest:
        raise ValueError(f"format {version} is newer than this version of adm1opt reads ({newest}); upgrade adm1opt")
    if str(version) != str(newest):
        raise ValueError(f"format: should be {newest}, not {version!r:.60}")


def merge_tables(old: Any, new: Any) -> Any:
    """Return nested tables with `new` laid over `old`. A value of None removes its key."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    merged = {**old, **{key: merge_tables(old.get(key), value) for key, value in new.items()}}
    return {key: value for key, value in merged.items() if value is not None}


def lower_keys(table: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a table with its keys in lower case, to look one up before the table has been checked."""
    return {str(key).strip().casefold(): value for key, value in table.items()}


def respell_keys(table: Mapping[Any, Any], known: Collection[str], kind: str) -> dict[str, Any]:
    """Return a table with its keys spelled as in `known`, and refuse any other key as an unknown `kind`.

    Letter case and spaces do not count, unless two known names differ only in those.
    """

    def fold(name: Any) -> str:
        return "_".join(str(name).casefold().split())

    counts = Counter(map(fold, known))
    spellings = {fold(name): name for name in known if counts[fold(name)] == 1}
    keys = [spellings.get(fold(key), key) for key in table]
    check_names(keys, known, kind)
    return _build_table(zip(keys, table.values(), strict=True))


def respell(name: Any, known: Collection[str], kind: str) -> str:
    """Return one name as `respell_keys` would spell it."""
    return next(iter(respell_keys({name: None}, known, kind)))


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Turn a failed check into an `InputError` that begins with `source` and the key at fault."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{source}: {describe_error(error)}") from error
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


def describe_error(error: ValidationError) -> str:
    """Describe pydantic's first complaint in the words of a TOML file, whose lists count from 1."""
    fault = error.errors()[0]
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    match fault["type"]:
        case "missing":
            return f"{key} is missing"
        case "value_error":
            return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
        case "model_type" | "dict_type":
            cause = "should be a table"
        case "tuple_type":
            cause = "should be a list"
        case _:
            cause = fault["msg"].removeprefix("Input ").partition(", unable")[0]
    return f"{key}: {cause}, not {fault['input']!r:.60}".removeprefix(": ")


def _prepare_number(value: Any) -> Any:
    """Refuse true and false, and accept a decimal comma in text unless it may be a thousands separator."""
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    if isinstance(value, str) and re.fullmatch(r"\s*-?(0,\d+|\d+,(\d\d?|\d{4,}))\s*", value):
        return value.replace(",", ".")
    return value


# The types of the values in a `Section`.
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_prepare_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
RelativeError = Annotated[Number, Field(ge=0, le=1)]
Duration = Annotated[timedelta, PlainValidator(units.parse_duration), PlainSerializer(units.format_duration)]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Section(BaseModel):
    """A table of a plant or study file. It is frozen, takes keys in any letter case, and refuses unknown ones."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        return respell_keys(data, keys, "key") if isinstance(data, Mapping) else data

    def _default(self, **values: Any) -> None:
        """Fill in keys that the file leaves out. They still count as left out, so they follow later updates."""
        vars(self).update({key: value for key, value in values.items() if key not in self.model_fields_set})
