"""What a column's heading suggests that it holds."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Self

from adm1opt.drafting.vocabulary import (
    DIGESTER,
    ELSEWHERE,
    INFLOW,
    NEUTRAL,
    NEUTRAL_IN_FEEDS,
    NEUTRAL_IN_READINGS,
    QUANTITY_NAMES,
    QUANTITY_WORDS,
    SUBSTRATES,
    TANK_NUMBER,
    TIME,
    UNMODELLED,
)
from adm1opt.schema import units
from adm1opt.schema.conditions import TEMPERATURE
from adm1opt.schema.substrates import read_library

TEMPERATURE_UNITS = ("°C", "°F", "K")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "ß": "ss"})
_SOLIDS = r"(?:o?t[smr]|vs|o?dm)"  # abbreviations of dry matter
# What a unit may be "of" or "as", as in g COD/L, t FM and % CH4.
_BASIS = (
    r"(?i)(?:\b(?:as|als|of|der|von) )?"
    r"(ch4|co2|h2s|o2|cod|csb|caco3|hac|nh4[- ]?n|(?:(?<=g)|(?<=[gs] ))n\b|\b(?:o?t[smr]|vs|o?dm|[fo]m|fs|ww|ph)\b)"
)
# Patterns of units, and how a plant file spells each.
_SPELLINGS: dict[str, Any] = {
    r"(?i)^(percent|pct|prozent)$": "%",
    r"(?i)^(?:[°º]|deg\w*|grad)? ?([cf])(?:elsius|ahrenheit)?$": lambda found: f"°{found[1].upper()}",
    r"(?i)^(n?m3|t|kg|l)([hd])$|^(m?g)(l)$": lambda found: "/".join(filter(None, found.groups())),
    r"(?i)_per_|(?<!short)(?<!long)_| ?/ ?": "/",
    r"(?i)^(-|1|s\.?u\.?)$": "",
}
# A unit at the end of a heading, without brackets, as in "Gas m3/h" or "Maize in t".
_TRAILING_UNIT = (
    r"(?i)(?:[ _,]+in)?(?:[ _,]+|(?=%$))(\S*[%°]\S*|"
    r"(?:n?m[3³]|t|k?g|mg|n?m?l|gal|lbs?|tons?|tonnes?|mt|s?cf|k?ft3|gr|mmol|meq)"
    rf"(?: (?:n|caco3|cod|hac|fm|{_SOLIDS}))?"
    r"(?:(?:/|_| per |_per_| pro )(?:[dhl]|day|tag|hr|hour|min|kg|t|m[3³]))?|"
    r"percent|pct|deg_?[cf]|m?gl|"
    r"(?:n?m3|t|kg)p?[hd]|mgd|gp[mhd]|s?cf[mhd]|kwh?|m?bar|ppm|h|hz)$"
)


class Heading(NamedTuple):
    """A heading taken apart.

    Attributes:
        label: the heading without its unit.
        words: the label's words, as `split_words` gives them.
        unit: its unit as a plant file would spell it, if it states one.
        basis: what the unit is of, such as "cod" in g COD/L.
        group: the words above it in a header of several rows, which may name a place.
    """

    label: str
    words: str
    unit: str = ""
    basis: str = ""
    group: str = ""

    @classmethod
    def parse(cls, text: str, unit: str = "") -> Self:
        """Take a heading apart. `unit` is one from its column's cells, and counts unless the heading has its own."""
        label = text
        unit = unit.strip("[]() ")
        for brackets in re.finditer(r"\[([^\[\]]*)\]|\(([^()]*)\)", text):
            if _is_unit(inner := brackets[0][1:-1].strip()):
                label = text.replace(brackets[0], " ")
                unit = inner
        words = split_words(text)
        trailing = label == text and not _match_name(words, QUANTITY_NAMES) and re.search(_TRAILING_UNIT, text)
        # A capital T stands for a temperature more often than for tonnes.
        if trailing and (trailing[1] != "T" or _look_up(SUBSTRATES, words)):
            label = text[: trailing.start()]
            unit = trailing[1].replace("deg_", "deg")
        basis = split_words(" ".join(re.findall(_BASIS, unit)))
        unit = re.sub(_BASIS, "", unit).strip(" -")
        for pattern, replacement in _SPELLINGS.items():
            unit = re.sub(pattern, replacement, unit)
        return cls(" ".join(label.split()), split_words(label), unit, basis)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Take text that has no unit, such as a title or a cell, as a heading."""
        return cls(text, split_words(text))

    def has_word(self, pattern: str) -> bool:
        """Return whether a pattern matches whole words of the label."""
        return _has_word(self.words, pattern)

    @property
    def quantity(self) -> str | None:
        """What a sensor under this heading would measure, or `TEMPERATURE`."""
        if self.unit in TEMPERATURE_UNITS:
            return TEMPERATURE
        # A plant's FOS/TAC comes from a titrator, although FOS_TAC is the model's name for the true ratio.
        if self.words != "fos tac" and (name := _match_name(self.words, QUANTITY_NAMES)):
            return name
        found = _look_up(QUANTITY_WORDS, self.words)
        # In "2Q1 [V% CH4]" and "Gas [% CH4]" the unit's basis is the quantity, but in "Maize [t TS]" it is not.
        if (found is None and not is_like(self.unit, "t", "t/d")) or (found == "Q_gas" and is_like(self.unit, "%")):
            return _look_up(QUANTITY_WORDS, self.basis) or found
        return found

    @property
    def substrate(self) -> str | None:
        """The library's substrate that a feed under this heading would be."""
        # The library's cattle_manure is slurry, which "Cattle manure" need not be unless it is pumped.
        if self.label == "cattle_manure":
            return self.label
        name = _match_name(self.words, read_library().keys() - {"cattle_manure"}) or _look_up(SUBSTRATES, self.words)
        is_pumped = name == "cattle_manure_solid" and is_like(self.unit, "m3", "m3/d") and self.has_word("manure")
        return "cattle_manure" if is_pumped and not self.has_word("solid") else name

    @property
    def why_elsewhere(self) -> str | None:
        """Why it seems to be of something else than the digester, if it does."""
        words = self._place_words
        is_raw = _has_word(words, "raw|roh") and not re.search("gas|ch4|co2|methan", words)
        return _look_up(ELSEWHERE, words) or (INFLOW if is_raw else None)

    @property
    def why_unmodelled(self) -> str | None:
        """Why the model has no use for it, if it has none."""
        if _match_name(self.words, QUANTITY_NAMES):
            return None
        pressure = "pressure" if is_like(self.unit, "bar") else ""
        power = "power" if self.quantity is None and is_like(self.unit, "kW", "kWh") else ""
        basis = "" if self.is_cod and self.quantity else self.basis
        return _look_up(UNMODELLED, f"{self.words} {pressure} {power} {basis}")

    @property
    def names_digester(self) -> bool:
        """Whether it or its group names a digester."""
        return _has_word(self._place_words, DIGESTER) or self.tank is not None

    @property
    def tank(self) -> str | None:
        """The number or letter of the digester that it or its group names."""
        found = re.search(TANK_NUMBER, self.words) or re.search(TANK_NUMBER, self.group)
        return found[1].lstrip("0") if found else None

    @property
    def unknown_words(self) -> str:
        """Its words that name neither a quantity nor the digester, and so may name some other place."""
        return self._remove_known(QUANTITY_NAMES, QUANTITY_WORDS, NEUTRAL_IN_READINGS)

    @property
    def unknown_feed_words(self) -> str:
        """Its words that name neither a substrate nor its feeding, as "syrup" in "Corn syrup"."""
        return self._remove_known(read_library(), SUBSTRATES, NEUTRAL_IN_FEEDS)

    @property
    def is_dry_matter(self) -> bool:
        """Whether its unit counts solids, as in t TM or % of TS."""
        return bool(re.fullmatch(_SOLIDS, self.basis))

    @property
    def is_cod(self) -> bool:
        """Whether its unit counts COD."""
        return self.basis in ("cod", "csb")

    @property
    def is_time(self) -> bool:
        """Whether it names a time or a date."""
        return self.words == "t" or self.has_word(TIME)

    @property
    def _place_words(self) -> str:
        """The words that may name a place: its group's, and its own unless they are a name in the model, as S_IN is."""
        return self.group if _match_name(self.words, QUANTITY_NAMES) else f"{self.group} {self.words}"

    def _remove_known(self, names: Iterable[str], table: dict[str, str], neutral: str) -> str:
        if _match_name(self.words, names):
            return ""
        known = "|".join([TANK_NUMBER, *table.values(), DIGESTER, NEUTRAL, neutral])
        return " ".join(re.sub(rf"\b(?:{known})\b", "", self.words).split())


def split_words(text: str) -> str:
    """Return a text's words in lower case, without umlauts and with single spaces between them.

    Underscores, punctuation and the capitals of "GasFlow" separate words.
    """
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{3})(?=(?:in|out)\b)", " ", unicodedata.normalize("NFKC", text))
    return " ".join(re.findall(r"[^\W_]+", spaced.translate(_UMLAUTS).casefold()))


def to_key(text: str) -> str:
    """Return a text as a TOML key that needs no quotes."""
    return re.sub(r"[^A-Za-z0-9]+", "_", unicodedata.normalize("NFKC", text).translate(_UMLAUTS)).strip("_")


def is_tag(words: str) -> bool:
    """Return whether words are no more than an instrument's tag, such as 2Q1 or AIT-301."""
    return bool(re.fullmatch(r"(?:(?:[a-z]{1,4} ?)?\d[a-z\d]*(?: |$)){1,3}", words))


def is_like(unit: str, *targets: str) -> bool:
    """Return whether a unit is known, and can be converted to one of the targets."""
    with suppress(ValueError):
        return bool(unit) and any(units.conversion_factor(unit, target) for target in targets)
    return False


def _is_unit(text: str) -> bool:
    """Return whether what stands in brackets is meant as a unit, and not as a place, a substrate or the like."""
    inner = Heading.from_text(text)
    if re.search(r"[%°]|\w( ?/ ?| per | pro )\w", text) or re.fullmatch(rf"(?i)ph|min|t(?: {_SOLIDS})?", text):
        return _look_up(QUANTITY_WORDS, inner.words) not in ("FOS_TAC", "FOS_TAC_titrated")
    return not (inner.why_elsewhere or inner.substrate or text.isdigit() or (inner.words and not inner.unknown_words))


def _match_name(words: str, names: Iterable[str]) -> str | None:
    """Return the one of the model's or the library's `names` that the words spell, if any."""
    return next((name for name in names if name.replace("_", " ").casefold() == words), None)


def _look_up(table: dict[str, str], words: str) -> str | None:
    """Return the first key of a table of the vocabulary whose pattern is among the words."""
    return next((key for key, pattern in table.items() if _has_word(words, pattern)), None)


def _has_word(words: str, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", words.strip()))
