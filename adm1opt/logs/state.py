"""A digester's state, from a table with one row or from a result table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import GASES, STATES
from adm1opt.errors import InputError
from adm1opt.logs.numbers import holds_numbers, read_numbers
from adm1opt.logs.remarks import refuse
from adm1opt.logs.sheets import Source, no_column, read_sheets
from adm1opt.logs.stamps import read_times
from adm1opt.schema.columns import LogFormat

# PyADM1ODE's S_co2 and S_nh4 are the totals of inorganic carbon and nitrogen.
PYADM1ODE_NAMES = {
    **{"S_IC": "S_co2", "S_IN": "S_nh4", "S_cat": "S_cation", "S_an": "S_anion", "S_hco3": "S_hco3_ion"},
    **{gas: gas.replace("p_", "p_gas_") for gas in GASES},
    "p_total": "pTOTAL",
}


def translate_names(state: Mapping[str, Any] | pd.Series) -> dict[str, Any]:
    """Add each state that is given only under PyADM1ODE's name under its own name too."""
    return {name: state[other] for name, other in PYADM1ODE_NAMES.items() if other in state} | dict(state)


def read_state(source: Source, form: LogFormat | None = None, time: pd.Timestamp | None = None) -> dict[str, float]:
    """Read the 41 states by name, and the ash if it is there. Other columns are ignored.

    Args:
        form: a plant's `[log]` table, for its decimal mark and time zone.
        time: of a table with several rows, the last one up to this time is taken. By default it is the very last.
    """
    form = form or LogFormat()
    wanted = (*STATES, *PYADM1ODE_NAMES.values(), "ash", "time")
    found = [read_sheets(source, wanted, LogFormat(delimiter=mark)) for mark in {None, form.delimiter}]
    sheet = max((sheet for sheets in found for sheet in sheets), key=lambda sheet: sheet.cells.shape[1])
    name, headings = sheet.sources[0], translate_names({str(heading): heading for heading in sheet.cells})
    if missing := [state for state in STATES if state not in headings]:
        raise InputError(f"{name}: {no_column(missing[0], [sheet])}")
    headings = {state: headings[state] for state in (*STATES, "ash") if state in headings}
    form = LogFormat(decimal=None if sheet.point_is_decimal else form.decimal, zone=form.zone)
    cells = sheet.cells[holds_numbers(sheet.cells[list(headings.values())], form)]
    if len(cells) > 1 and "time" in cells:
        cells = _select_row(cells, read_times(cells, form), time, name)
    if len(cells) != 1:
        raise InputError(f"{name}: a state is one row of numbers, but there are {len(cells)} and no time column")
    values = read_numbers(cells[list(headings.values())], form, sheet.point_is_decimal)
    for state, heading in headings.items():
        value = values[heading].to_numpy()
        refuse(cells[heading], np.isnan(value), "is empty")
        refuse(cells[heading], (value < 0) & (state != "S_an"), "is negative, which only S_an can be")
    return {state: float(values[heading].iloc[0]) for state, heading in headings.items()}


def _select_row(cells: pd.DataFrame, times: pd.DatetimeIndex, time: pd.Timestamp | None, name: str) -> pd.DataFrame:
    if time is not None and bool(time.tz) != bool(times.tz):
        raise InputError(f"{name}: only one of it and the log has UTC offsets; set [log] zone")
    earlier = times.dropna() if time is None else times[times <= time]
    if earlier.empty:
        raise InputError(
            f"{name}: begins at {times.min()}, after the log does at {time}; "
            "start the log later, or keep only the row that is meant"
        )
    return cells[times == earlier.max()].tail(1)
