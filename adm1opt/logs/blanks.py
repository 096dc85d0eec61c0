"""What the cells of a feed's column mean where they hold no usable number."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.logs.merging import ABSENT
from adm1opt.logs.numbers import UNKNOWN
from adm1opt.logs.periods import LONG_STEP, pauses_by_habit, regularity
from adm1opt.logs.remarks import Remarks
from adm1opt.logs.tables import Table
from adm1opt.schema.sections import Feed
from adm1opt.times import DAY, to_instants

_NOISE, _IDLE_NOISE = 0.02, 0.002  # a feeder's noise about zero, as a share of its own and of the largest feed's value
_RARE = 14  # rows for each blank, from which a lone one is a value that was forgotten, and not a day without that feed
_FEWEST_ROWS = 3  # that show a habit
# A sheet whose rows are this far apart is kept by hand, and a blank in it means none. A logger's blank is a dropout.
_BY_HAND = DAY // 4
_HELD = 'is blank, and its last rate was held; set blank = "zero" on that feed if none was fed'


class Cells(NamedTuple):
    """A feed's `values`, with NaN for no dose or no change, and the rows in which it is `unknown`."""

    values: Array
    unknown: Array


def is_noise(negative: Array, typical: Array | float, largest: float) -> Array:
    """Whether negative values are only an idle feeder's noise, beside its `typical` and any feed's `largest` value."""
    return -negative <= np.maximum(_NOISE * typical, _IDLE_NOISE * largest)


def interpret_cells(feed: Feed, table: Table, beside: Collection[Feed], remarks: Remarks) -> Cells:
    """Settle the negative, unknown and blank cells of a feed's column. `beside` are all of the table's feeds."""
    name = feed.source.name
    cells = table.values[name]
    values, unknown = cells.to_numpy().copy(), table.marked(name, UNKNOWN)
    if (negative := values < 0).any():
        largest = max(_typical(other, table) for other in beside if other.is_amount == feed.is_amount)
        noise = negative & is_noise(values * feed.to_m3, _typical(feed, table), largest)
        remarks.note_cells(cells, noise, "is just below zero, and was taken as zero")
        remarks.reject_cells(cells, negative & ~noise, "is negative, which a feed cannot be")
        values[noise], values[negative & ~noise] = 0.0, np.nan
        unknown = unknown | negative & ~noise

    absent = table.marked(name, ABSENT)
    blank = np.isnan(values) & ~unknown
    if feed.blank is None:
        remarks.ask_about(cells, absent, f"is in no column of this table, as it is in a like one; {_ask(feed)}")
        unknown, blank = unknown | absent, blank & ~absent
    # Some programs write NaN or #N/A into every cell that has nothing to say.
    if not (blank.any() or (values == 0).any()) and unknown.sum() > max(len(values) / 2, _FEWEST_ROWS):
        if feed.blank is None:
            remarks.ask_about(cells, unknown & ~absent, f"has no value, as in most of its rows; {_ask(feed)}")
        else:
            unknown, blank = blank, unknown
    remarks.note_cells(cells, unknown, "has no value, so the feed is taken as unknown there")

    if blank.any():
        if feed.blank is None and not feed.is_amount and feed.gaps is not False:
            zero, lapsed = _infer_blank_rates(feed, table, beside, blank, remarks)
        else:
            due = blank if feed.is_amount else blank & _is_due(table, beside)
            zero, lapsed = due & (feed.blank == "zero" and not feed.is_amount), due & (feed.blank == "unknown")
        values[zero], unknown = 0.0, unknown | lapsed
        if feed.is_amount and feed.blank is None and len(table.columns) > len(beside):
            bare = table.values.isna().all(axis=1).to_numpy()
            other = 'set blank = "unknown" on that feed if such rows were not recorded'
            remarks.note_cells(cells, bare, f"is blank in a row with only a time, and was taken as none fed; {other}")
    return Cells(values, unknown)


def _ask(feed: Feed) -> str:
    held = "" if feed.is_amount else ', "hold" if the rate is unchanged,'
    return f'on that feed, set blank = "zero" if none was fed{held} or "unknown"'


def _typical(feed: Feed, table: Table) -> float:
    """The value of a feeder that is running, in m³ or m³/d."""
    values = table.values[feed.source.name]
    return feed.to_m3 * float(values[values > 0].quantile(0.95, "lower")) if (values > 0).any() else 0.0


def _given(table: Table, feeds: Collection[Feed]) -> Array:
    """(rows, feeds): whether a cell says anything."""
    names = [feed.source.name for feed in feeds]
    return np.column_stack([table.values[name].notna().to_numpy() | table.marked(name, UNKNOWN) for name in names])


def _is_due(table: Table, feeds: Collection[Feed]) -> Array:
    """Which rows are the table's usual ones, and not a row for a sample that lies between two of those."""
    times, fed = to_instants(table.times), _given(table, feeds).any(axis=1)
    if len(times) < 2:
        return np.ones(len(times), bool)
    latest = pd.Series(np.where(fed, times, np.nan)).ffill().fillna(-np.inf).to_numpy()
    return fed | (times - latest >= 0.9 * np.median(np.diff(times)))


def _count_repeats(cells: pd.Series) -> int:
    """How often a value is written again although it has not changed."""
    return int(np.sum(np.diff(cells.dropna().to_numpy()) == 0))


def _infer_blank_rates(
    feed: Feed, table: Table, feeds: Collection[Feed], blank: Array, remarks: Remarks
) -> tuple[Array, Array]:
    """Return the blank rows in which a rate is zero, and those in which it is unknown. In the others it holds.

    A blank means "unchanged" only to an author who does not write the rate out row by row.
    """
    cells, times, given = table.values[feed.source.name], to_instants(table.times), _given(table, feeds)
    fed, nothing, due = given.any(axis=1), np.zeros(len(times), bool), blank & _is_due(table, feeds)
    if fed.sum() < 2:
        return nothing, nothing
    rhythm, rows, j = float(np.median(np.diff(times[fed]))), given[fed], [other is feed for other in feeds].index(True)
    regular, daily = regularity(times[fed]) > 0.5, rhythm < LONG_STEP * DAY
    in_succession = np.sum(rows[1:] & rows[:-1], axis=0)
    restated = np.array([_count_repeats(table.values[other.source.name]) >= 2 for other in feeds])
    written_out = (2 * in_succession >= rows.sum(axis=0)) & (in_succession >= _FEWEST_ROWS - 1)
    written_out &= restated | (regular and daily) | (in_succession >= 2 * _FEWEST_ROWS)
    by_hand = np.median(np.diff(times)) >= _BY_HAND
    skipped = blank & fed & (rhythm >= _BY_HAND)
    if not written_out[j] or not (daily or restated[j]):
        if written_out.any() or (restated[j] and by_hand):
            doubtful = due if by_hand else skipped
            remarks.ask_about(cells, doubtful, f"is blank, but this table does not list only changes; {_ask(feed)}")
            return nothing, doubtful
        held = due & by_hand & cells.ffill().notna().to_numpy()
        remarks.note_cells(cells, held, _HELD)
        return nothing, nothing
    if not daily and by_hand and (due & ~fed).sum() >= _FEWEST_ROWS:
        remarks.ask_about(cells, due, f"is blank between the rows that have feeds; {_ask(feed)}")
        return nothing, due
    lone = skipped & ~np.append(False, skipped[:-1]) & ~np.append(skipped[1:], False)
    forgotten = lone & (skipped.sum() <= max(1, fed.sum() // _RARE))
    skipped = skipped & ~forgotten
    other = 'set blank = "hold" or "unknown" on that feed if it means otherwise'
    remarks.note_cells(cells, skipped, f"is blank beside other feeds, and was taken as none fed; {other}")

    told = pd.Series(np.where(~blank | skipped, times, np.nan))
    since, until = times - told.ffill().to_numpy(), told.bfill().fillna(np.inf).to_numpy() - times
    lapsed = forgotten | blank & (regular and daily) & (since >= 0.9 * max(rhythm, DAY)) & (
        since + until > LONG_STEP * rhythm
    )
    if lapsed.any() and pauses_by_habit(times[~blank | skipped]):
        remarks.ask_about(cells, lapsed, f"is blank on the same days each week; {_ask(feed)}")
    else:
        remarks.note_cells(cells, lapsed, f"is blank where a value was due, and was taken as unknown; {_ask(feed)}")
    if rhythm < _BY_HAND:
        held = blank & ~lapsed & (since >= 0.9 * rhythm) & (since + until > LONG_STEP * rhythm)
        remarks.note_cells(cells, held, _HELD)
    return skipped, lapsed
