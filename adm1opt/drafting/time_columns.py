"""Finding the time columns of a table that no plant file describes."""

import re

import pandas as pd

from adm1opt.drafting.headings import Heading
from adm1opt.drafting.vocabulary import REPORTED, SAMPLED
from adm1opt.logs.numbers import to_numbers, to_text
from adm1opt.logs.stamps import is_elapsed
from adm1opt.schema.columns import LogFormat, normalise_name

SAMPLE_ROWS = 200  # by which the kind of a column is recognised
_PARTS = (("year", "month", "day", "hour", "minute", "second"), ("jahr", "monat", "tag", "stunde", "minute", "sekunde"))
_DATE = (
    r"\d[-/. ]+[A-Za-zä]{3,}[-/., ]+\d|\d[-/.] ?\d\d?[-/.] ?\d\d?(?:\d\d)?(?:$|[^\d,.])|[A-Za-z]{3}\.? \d\d?,? \d{4}"
)
_COMPACT_DATE = r"^(?:19|20)\d\d[01]\d[0-3]\d$"
# A time of day. A spreadsheet puts one on a day of its epoch, in 1899 or 1900.
_CLOCK = r"(?i)(?:0 days )?\d\d?:\d\d[\d:.]* ?(?:[ap]m|uhr)?|1(?:899|900)-.*"
_DATE_NUMBERS = {"excel": (30_000, 70_000), "unix": (6e8, 4e9)}  # the numbers that stand for dates of our times


def find_time(cells: pd.DataFrame, form: LogFormat) -> LogFormat | None:
    """Return `form` with a table's time columns, and the `time_format` that they seem to need, or None if it has none.

    They are the columns that the user names, or else those with dates, or else one that counts the time.
    """
    sample = cells.head(SAMPLE_ROWS)
    spellings = {normalise_name(name): name for name in cells.columns}
    named = [spellings.get(normalise_name(name), "") for name in form.time]
    if "time" in form.model_fields_set and all(named):
        return (_find_numeric_time(sample[named], form) if len(named) == 1 else None) or _with_time(form, *named)
    for parts in _PARTS:
        if spellings.keys() >= set(parts[:3]):
            return _with_time(form, *(spellings[part] for part in parts if part in spellings))

    texts = {name: to_text(sample[name]) for name in sorted(cells.columns, key=lambda n: not Heading.parse(n).is_time)}
    filled = {name: text[text != ""] for name, text in texts.items() if (text != "").any()}
    called_time = [name for name in filled if Heading.parse(name).is_time]
    clocks = [name for name, text in filled.items() if text.str.fullmatch(_CLOCK).mean() >= 0.5]
    dates = [name for name, text in filled.items() if name not in clocks and are_dates(text)]
    dates = dates or [name for name in called_time if filled[name].str.contains(_COMPACT_DATE).mean() > 0.5]
    if dates:
        date = min(dates, key=lambda name: _rank_dates(name, filled[name]))
        if not clocks or filled[date].str.contains(r"[1-9]\d?:\d|:\d?[1-9]").any():  # it has times other than 0:00
            return _with_time(form, date)
        return _with_time(form, date, min(clocks, key=lambda name: Heading.parse(name).has_word(REPORTED)))
    if called_time and form.time_format:
        return _with_time(form, called_time[0])
    return _find_numeric_time(sample[called_time], form)


def are_dates(filled: pd.Series) -> bool:
    """Return whether the texts in a column's filled cells seem to be dates."""
    return bool(len(filled) and filled.head(SAMPLE_ROWS).str.contains(_DATE).mean() > 0.3)


def _rank_dates(name: str, filled: pd.Series) -> tuple[bool, bool, int, bool]:
    """Rank a column of dates. The lowest says when the values were taken, and not when a laboratory handled them."""
    heading = Heading.parse(name)
    is_sampled = heading.has_word(SAMPLED)
    different = filled[filled.str.contains(_DATE)].nunique()
    return heading.has_word(REPORTED), not (heading.is_time or is_sampled), -different, not is_sampled


def _find_numeric_time(cells: pd.DataFrame, form: LogFormat) -> LogFormat | None:
    """Find the first column whose numbers rise, and guess what they count, unless the user has said that.

    If neither the numbers nor the heading tell, they count days.
    """
    if form.time_format:
        return None
    for name in cells.columns:
        numbers = pd.Series(to_numbers(cells[name], form)).dropna()
        if numbers.nunique() > 1 and (numbers.diff() < 0).mean() < 0.02 and numbers.max() < _DATE_NUMBERS["unix"][1]:
            kind = next((kind for kind, limits in _DATE_NUMBERS.items() if numbers.between(*limits).all()), "days")
            found = _with_time(form, name)
            if kind != "unix" and is_elapsed(cells, found):
                return found
            if not re.search(_COMPACT_DATE, f"{numbers.iloc[0]:.0f}"):
                return found.model_copy(update={"time_format": kind})
    return None


def _with_time(form: LogFormat, *columns: str) -> LogFormat:
    return form.model_copy(update={"time": columns})
