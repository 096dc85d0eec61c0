"""Decide what is meant where a log has no usable number: in a feed's cells, and in a table's last rows.

`docs/logs.md` states the rules for users, under "Blank and unknown feeds".
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.logs.numbers import ABSENT, UNKNOWN
from adm1opt.logs.periods import LONG_STEP, has_recurring_pauses, is_regular, median_step
from adm1opt.logs.remarks import Remarks, RowMask, RowStatus, number_tables
from adm1opt.logs.tables import Table, list_value_columns
from adm1opt.schema.equipment import Engine, Flare
from adm1opt.schema.sections import RateSection
from adm1opt.times import MICROSECONDS_PER_DAY

NEGATIVE_CAUSE = "is negative, which a feed cannot be"
_HELD_NOTE = 'is blank, and its last rate was held; set blank = "zero" on that feed if none was fed'

# An idle feeder's noise about zero, as a share of its own typical value and of the largest feed's.
_NOISE_SHARE = 0.02
_NOISE_SHARE_OF_LARGEST = 0.002
# A table whose rows are this far apart is kept by hand, and a blank in it means none. A logger's blank is a dropout.
_MIN_HAND_KEPT_STEP = MICROSECONDS_PER_DAY // 4
_DUE_SHARE = 0.9  # of the usual step, after which the next value is due. It may come a little early.
_MIN_PATTERN_ROWS = 3  # Fewer rows show no pattern.
_MIN_REPEATS = 2  # of an unchanged rate, which show that its author does not list only changes
_MANY_IN_SUCCESSION = 6  # values that directly follow another, which show the same
_MIN_ROWS_PER_SLIP = 14  # If blanks are this rare, a lone one is a forgotten value, and not a day without that feed.
_MIN_READING_SHARE = 0.8  # of the rows that have a reading, in a table that is kept in full


def is_noise(negative: Float[Array, "n"], typical: Float[Array, "n"] | float, largest: float) -> Bool[Array, "n"]:
    """Tell which negative values are an idle feeder's noise, given its `typical` and any feed's `largest` value."""
    return -negative <= np.maximum(_NOISE_SHARE * typical, _NOISE_SHARE_OF_LARGEST * largest)


def interpret_cells(
    feed: RateSection, table: Table, feeds: Collection[RateSection], remarks: Remarks
) -> tuple[Float[Array, "rows"], RowMask]:
    """Settle the negative, unknown and blank cells of a feed's column. `feeds` are all that the table has.

    Returns:
        The feed's values, with NaN for no dose or for an unchanged rate, and the rows in which it is unknown.
    """
    name = feed.source.name
    cells = table.values[name]
    values = cells.to_numpy().copy()
    unknown = table.find_marked(name, UNKNOWN)
    if (negative := values < 0).any():
        alike = (other for other in feeds if (type(other), other.is_amount) == (type(feed), feed.is_amount))
        largest = max(_typical_value(other, table) for other in alike)
        noise = negative & is_noise(values * feed.to_model, _typical_value(feed, table), largest)
        remarks.note_cells(cells, noise, "is just below zero, and was taken as zero")
        remarks.reject_cells(cells, negative & ~noise, NEGATIVE_CAUSE)
        values[negative] = np.where(noise[negative], 0.0, np.nan)
        unknown = unknown | negative & ~noise

    absent = table.find_marked(name, ABSENT)
    if feed.blank is None:
        remarks.ask_about(cells, absent, f"is in no column of this table, as it is in a like one; {_advise(feed)}")
        unknown = unknown | absent
    blank = np.isnan(values) & ~unknown
    # Some programs write NaN or #N/A into every cell that has nothing to say.
    if not (blank | (values == 0)).any() and unknown.sum() > max(len(values) / 2, _MIN_PATTERN_ROWS):
        if feed.blank is None:
            remarks.ask_about(cells, unknown & ~absent, f"has no value, as in most of its rows; {_advise(feed)}")
        else:
            blank = unknown
            unknown = np.zeros_like(blank)
    remarks.note_cells(cells, unknown, "has no value, so the feed is taken as unknown there")
    if not blank.any():
        return values, unknown

    if isinstance(feed, Engine) and feed.is_metered and feed.period:
        return values, unknown  # A period that no value covers is a gap.
    if isinstance(feed, Engine) and feed.is_metered and feed.blank is None:
        _ask_for_period(cells, table.instants, remarks)
        missed = blank & _find_due_rows(table.instants, _find_fed_rows(table, feeds))
        _remark_on_missed(feed, table, missed, ~blank, remarks)
        return values, unknown | missed
    if feed.is_amount:
        if feed.blank is None and len(table.columns) > len(feeds):
            bare = table.values.isna().all(axis=1).to_numpy()
            advice = 'set blank = "unknown" on that feed if such rows were not recorded'
            remarks.note_cells(cells, bare, f"is blank in a row with only a time, and was taken as none fed; {advice}")
    elif feed.blank is None and feed.gaps is not False:
        zero, missed = _infer_blank_rates(feed, table, feeds, blank, remarks)
        return np.where(zero, 0.0, values), unknown | missed
    else:
        blank = blank & _find_due_rows(table.instants, _find_fed_rows(table, feeds))
        if feed.blank == "zero":
            values[blank] = 0.0
    return values, unknown | blank if feed.blank == "unknown" else unknown


def _ask_for_period(cells: pd.Series, times: Int[Array, "rows"], remarks: Remarks) -> None:
    """Ask about an energy that stands in few rows. As a dose it would be of one row's time, which is seldom meant."""
    given = cells.notna().to_numpy()
    if given.sum() > 1 and median_step(times[given]) > LONG_STEP * median_step(times):
        advice = 'set period = "1d", or however long each value is for, with stamp = "end" if it is written afterwards'
        remarks.ask_about(cells, given, f"is an energy, but most rows have none; on that engine, {advice}")


def _advise(feed: RateSection) -> str:
    """Return the end of a message that asks for the feed's `blank` key."""
    hold = "" if feed.is_amount else ', "hold" if the rate is unchanged,'
    return f'on that feed, set blank = "zero" if none was fed{hold} or "unknown"'


def _typical_value(feed: RateSection, table: Table) -> float:
    """Return the value of a feeder that is running, in m³ or m³/d."""
    values = table.values[feed.source.name]
    return feed.to_model * float(values[values > 0].quantile(0.95, "lower")) if (values > 0).any() else 0.0


def _find_fed_rows(table: Table, feeds: Collection[RateSection]) -> RowMask:
    """Find the rows that give a value for one of these feeds, or say that it is unknown."""
    found = np.zeros(len(table.times), bool)
    for feed in feeds:
        found |= table.values[feed.source.name].notna().to_numpy() | table.find_marked(feed.source.name, UNKNOWN)
    return found


def _time_since(times: Int[Array, "rows"], selected: RowMask) -> Float[Array, "rows"]:
    """Return the time since the latest selected row, which is infinite before the first."""
    return times - np.maximum.accumulate(np.where(selected, times, -np.inf))


def _find_due_rows(times: Int[Array, "rows"], fed: RowMask) -> RowMask:
    """Find the rows in which the feeds are due, unlike a row for a sample that lies between two of those."""
    return fed | (_time_since(times, fed) >= (_DUE_SHARE * median_step(times) if len(times) > 1 else 0))


def _is_restated(feed: RateSection, table: Table) -> bool:
    """Tell whether a feed's rate is written again although it has not changed."""
    return bool(np.sum(np.diff(table.values[feed.source.name].dropna()) == 0) >= _MIN_REPEATS)


def _is_written_out(feed: RateSection, table: Table, fed: RowMask, is_routine: bool) -> bool:
    """Tell whether a rate is written row by row, and not only when it changes.

    Most of its values must follow one another in the `fed` rows. Since changes may do so by chance, these rows must
    also be a routine, or the values must be many, or they must repeat an unchanged rate.
    """
    given = _find_fed_rows(table, [feed])[fed]
    in_succession = np.sum(given[1:] & given[:-1])
    if in_succession < max(given.sum() / 2, _MIN_PATTERN_ROWS - 1):
        return False
    return is_routine or in_succession >= _MANY_IN_SUCCESSION or _is_restated(feed, table)


def _infer_blank_rates(
    feed: RateSection, table: Table, feeds: Collection[RateSection], blank: RowMask, remarks: Remarks
) -> tuple[RowMask, RowMask]:
    """Return the blank rows in which a rate is zero, and those in which it is unknown. In the others it holds.

    A blank means "unchanged" only to an author who does not write the rate out row by row.
    """
    cells = table.values[feed.source.name]
    times = table.instants
    fed = _find_fed_rows(table, feeds)
    no_rows = np.zeros_like(blank)
    if fed.sum() < 2:
        return no_rows, no_rows
    interval = median_step(times[fed])
    is_daily = interval < LONG_STEP * MICROSECONDS_PER_DAY  # or faster
    is_routine = is_daily and is_regular(times[fed])
    is_hand_kept = median_step(times) >= _MIN_HAND_KEPT_STEP
    is_restated = _is_restated(feed, table)
    due = blank & _find_due_rows(times, fed)
    omitted = blank & fed if interval >= _MIN_HAND_KEPT_STEP else no_rows  # where other feeds were entered by hand

    # The rate may be one that is listed only when it changes.
    if not (_is_written_out(feed, table, fed, is_routine) and (is_daily or is_restated)):
        if (is_restated and is_hand_kept) or any(_is_written_out(other, table, fed, is_routine) for other in feeds):
            doubtful = due if is_hand_kept else omitted
            remarks.ask_about(cells, doubtful, f"is blank, but this table does not list only changes; {_advise(feed)}")
            return no_rows, doubtful
        if is_hand_kept:
            remarks.note_cells(cells, due & cells.ffill().notna().to_numpy(), _HELD_NOTE)
        return no_rows, no_rows
    if is_hand_kept and not is_daily and (due & ~fed).sum() >= _MIN_PATTERN_ROWS:
        remarks.ask_about(cells, due, f"is blank between the rows that have feeds; {_advise(feed)}")
        return no_rows, due

    # The rate is written out, so a blank beside other feeds is zero, unless it is a rare slip.
    missed = no_rows
    if omitted.sum() <= max(1, fed.sum() // _MIN_ROWS_PER_SLIP):
        missed = omitted & ~np.append(False, omitted[:-1]) & ~np.append(omitted[1:], False)
    zero = omitted & ~missed
    advice = 'set blank = "hold" or "unknown" on that feed if it means otherwise'
    remarks.note_cells(cells, zero, f"is blank beside other feeds, and was taken as none fed; {advice}")

    # Where values stop coming, the last one holds. In a routine, it does so only for a day.
    settled = ~blank | zero
    since = _time_since(times, settled)
    until = _time_since(-times[::-1], settled[::-1])[::-1]
    in_pause = np.logical_or.accumulate(settled) & (since + until > LONG_STEP * interval)
    if is_routine:
        missed = missed | in_pause & (since >= _DUE_SHARE * max(interval, MICROSECONDS_PER_DAY))
    if isinstance(feed, Engine | Flare):  # A gas store shows each hour's draw, so its consumers hold no value.
        missed = missed | in_pause
    _remark_on_missed(feed, table, missed, settled, remarks)
    if interval < _MIN_HAND_KEPT_STEP:
        remarks.note_cells(cells, in_pause & ~missed & (since >= _DUE_SHARE * interval), _HELD_NOTE)
    return zero, missed


def _remark_on_missed(feed: RateSection, table: Table, missed: RowMask, settled: RowMask, remarks: Remarks) -> None:
    """Note the blanks that were taken as unknown, or ask about them if their pattern suggests that they mean zero."""
    cells = table.values[feed.source.name]
    pauses = np.sum(np.diff(missed, prepend=False) & missed)
    if isinstance(feed, Engine | Flare) and pauses > _MIN_PATTERN_ROWS and not (cells == 0).any():
        remarks.ask_about(cells, missed, f"is blank time and again, but never zero; {_advise(feed)}")
    elif missed.any() and has_recurring_pauses(table.instants[settled]):
        remarks.ask_about(cells, missed, f"is blank on the same days each week; {_advise(feed)}")
    else:
        remarks.note_cells(cells, missed, f"is blank where a value was due, and was taken as unknown; {_advise(feed)}")


def drop_unfilled_rows(
    tables: Sequence[Table], feeds: Collection[RateSection], sensor_columns: Collection[str], remarks: Remarks
) -> list[Table]:
    """Leave out the rows whose dates were filled in ahead of the data, as in a sheet that is laid out for a month."""
    found = [_find_unfilled_rows(table, feeds, sensor_columns) for table in tables]
    last = max(table.instants[~unfilled].max(initial=0) for table, unfilled in zip(tables, found, strict=True))
    kept = []
    for table, unfilled in zip(tables, found, strict=True):
        is_blank_stated = any(feed.blank for feed in feeds if feed.source.name in table.values)
        if is_blank_stated and table.columns.isdisjoint(sensor_columns):
            unfilled &= table.instants > last  # Up to the log's end, the plant file says what these blanks mean.
        if not unfilled.all():
            rows = pd.Series(unfilled, table.values.index, name="the row")
            remarks.note_cells(rows, unfilled, "is dated ahead of the data, and was left out")
        kept.append(table.keep(~unfilled, RowStatus.AHEAD, remarks))
    return kept


def _find_unfilled_rows(table: Table, feeds: Collection[RateSection], sensor_columns: Collection[str]) -> RowMask:
    values = table.values[list_value_columns(table.values.columns)]
    if values.empty:
        return np.zeros(len(values), bool)
    filled = values.notna().any(axis=1).to_numpy()
    if table.columns.isdisjoint(sensor_columns):
        return _find_trailing(filled | _find_fed_rows(table, [feed for feed in feeds if feed.source.name in values]))
    unfilled = _find_trailing(filled)
    if len(values) < _MIN_PATTERN_ROWS or median_step(table.instants) < _MIN_HAND_KEPT_STEP:
        return unfilled
    # A sheet that is kept in full may end early in any month, and its formulas may give zeros from there on.
    nonzero = values.fillna(0) != 0
    sheets = number_tables(values.index)
    trailing = nonzero.any(axis=1).groupby(sheets).transform(_find_trailing).to_numpy(bool)
    has_reading = nonzero.loc[~trailing, values.columns.isin(sensor_columns)].any(axis=1)
    if has_reading.mean() >= _MIN_READING_SHARE:
        unfilled |= trailing & (np.bincount(sheets, trailing)[sheets] > 1)  # A single row of zeros may be true.
    return unfilled


def _find_trailing(filled: RowMask | pd.Series) -> RowMask:
    """Find the rows after the last one that is filled."""
    return ~np.logical_or.accumulate(np.asarray(filled)[::-1])[::-1]
