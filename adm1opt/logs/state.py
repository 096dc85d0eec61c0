"""Read a plant's state from a table with one row, or from a result table."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from adm1opt.adm1da.gas_store import USUAL_STORE
from adm1opt.adm1da.species import GASES, STATES, STRONG_IONS, TRACERS
from adm1opt.dae.names import get_local_name, qualify
from adm1opt.errors import InputError
from adm1opt.logs.numbers import has_numbers, read_numbers
from adm1opt.logs.remarks import Remarks, refuse_cells
from adm1opt.logs.sheets import Source, describe_missing_column, read_sheets
from adm1opt.logs.stamps import read_times
from adm1opt.schema.columns import LogFormat

# PyADM1ODE's S_co2 and S_nh4 are the totals of inorganic carbon and nitrogen.
PYADM1ODE_NAMES = {
    **{"S_IC": "S_co2", "S_IN": "S_nh4", "S_cat": "S_cation", "S_an": "S_anion", "S_hco3": "S_hco3_ion"},
    **{gas: gas.replace("p_", "p_gas_") for gas in GASES},
    "p_total": "pTOTAL",
}


def list_states(tanks: Iterable[str]) -> list[str]:
    """Return the names of the 41 states of each of some tanks."""
    return [qualify(tank, name) for tank in tanks for name in STATES]


def list_carried(tanks: Collection[str]) -> list[str]:
    """Return those names, and the optional parts of a state: tracers, liquid volumes and the gas store's."""
    optional = (qualify(tank, name) for tank in tanks for name in (*TRACERS, "V_liquid"))
    return [*list_states(tanks), *optional, *USUAL_STORE]


def is_signed(name: str) -> bool:
    """Return whether a part of a plant's state may be negative."""
    return get_local_name(name) in (*STRONG_IONS, "store_content")


def translate_names(state: Mapping[str, Any] | pd.Series) -> dict[str, Any]:
    """Return a copy in which each state that is given only under PyADM1ODE's name is under our name too."""
    return {name: state[other] for name, other in PYADM1ODE_NAMES.items() if other in state} | dict(state)


def read_state(
    source: Source, form: LogFormat | None = None, time: pd.Timestamp | None = None, tanks: Collection[str] = ("",)
) -> dict[str, float]:
    """Read the 41 states of each of some `tanks` by name, and what it has of `list_carried`. Other columns are ignored.

    Args:
        source: A file or a DataFrame.
        form: A plant file's `[log]` table, for its delimiter, decimal mark and time zone.
        time: Of a table with several rows, the last one up to this time is taken. By default it is the very last.

    Raises:
        InputError: If a state is missing, empty or negative, or if it is not clear which row is meant.
    """
    form = form or LogFormat()
    wanted = (*list_carried(tanks), *PYADM1ODE_NAMES.values(), "time")
    # A result table need not be written as the plant's logs are, so their delimiter is only one candidate.
    candidates = [read_sheets(source, wanted, LogFormat(delimiter=mark)) for mark in {None, form.delimiter}]
    sheet = max((sheet for sheets in candidates for sheet in sheets), key=lambda sheet: sheet.cells.shape[1])
    headings = translate_names({heading: heading for heading in sheet.cells.columns})
    if missing := [state for state in list_states(tanks) if state not in headings]:
        raise InputError(f"{sheet.name}: {describe_missing_column(missing[0], [sheet])}")
    headings = {state: headings[state] for state in list_carried(tanks) if state in headings}
    columns = list(headings.values())
    form = LogFormat(decimal=None if sheet.point_is_decimal else form.decimal, zone=form.zone)
    cells = sheet.cells[has_numbers(sheet.cells[columns], form)]
    if len(cells) > 1 and "time" in cells:
        cells = _select_row(cells, read_times(cells, form), time, sheet.name)
    if len(cells) != 1:
        raise InputError(f"{sheet.name}: a state is one row of numbers, but there are {len(cells)} and no time column")
    values = read_numbers(cells[columns], form, sheet.point_is_decimal, Remarks(), {})
    for state, heading in headings.items():
        refuse_cells(cells[heading], values[heading].isna().to_numpy(), "is empty")
        if not is_signed(state):
            refuse_cells(
                cells[heading], values[heading].to_numpy() < 0, "is negative, which only the strong ions can be"
            )
    return {state: float(values[heading].iloc[0]) for state, heading in headings.items()}


def _select_row(cells: pd.DataFrame, times: pd.DatetimeIndex, time: pd.Timestamp | None, name: str) -> pd.DataFrame:
    """Return the last row up to `time`."""
    if time is not None and bool(time.tz) != bool(times.tz):
        raise InputError(f"{name}: only one of it and the log has UTC offsets; set [log] zone")
    earlier = times.dropna() if time is None else times[times <= time]
    if earlier.empty:
        raise InputError(
            f"{name}: begins at {times.min()}, after the log does at {time}; "
            "start the log later, or keep only the row that is meant"
        )
    return cells[times == earlier.max()].tail(1)
