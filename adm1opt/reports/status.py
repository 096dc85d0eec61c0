"""The page that is kept current beside a plant."""

import pandas as pd

from adm1opt.arguments import check_type
from adm1opt.dae.names import qualify
from adm1opt.digester.condition import HealthSummary, list_upsets, summarise_health, summarise_tanks
from adm1opt.digester.methane import tabulate_methane
from adm1opt.digester.system import get_plant
from adm1opt.errors import InputError
from adm1opt.files import StrPath, write_text
from adm1opt.online.now import Now
from adm1opt.reports.drawing import draw_plant
from adm1opt.reports.figures import STORE_COURSES, EstimateFigures
from adm1opt.reports.pages import render

_SHOWN = pd.Timedelta(days=60)
_COURSES = ("Q_gas", "CH4", "pH", "VFA", "TAC", "NH4_N")


def report_status(now: Now, results: StrPath, path: StrPath, failure: str | None = None) -> None:
    """Write an HTML page with a running plant's condition, its upsets, its feed and its last 60 days.

    Args:
        now: the latest estimate of a plant's run.
        results: the CSV file of results that `follow` writes.
        path: the page. An old one is replaced only once the new one is whole.
        failure: why the run has stopped after `now`, if it has.

    Raises:
        InputError: if the run is not a plant's, the results cannot be read, or the page cannot be written.

    Example:
        >>> *_, now = ao.follow(ao.UKF(), plant, "log.csv", out="status.csv", once=True)
        >>> ao.report_status(now, "status.csv", "status.html")
    """
    fit = check_type(now, "now", Now).estimate
    plant = get_plant(fit.problem)
    ratios = list(plant.alarms.values())
    courses = [qualify(tank, name) for tank in plant.all_tanks for name in _COURSES]
    of_tanks = (qualify(tank, name) for tank in plant.all_tanks for name in ("FOS_TAC", "Q_ch4", "V_liquid"))
    named = (*ratios, *courses, *of_tanks, *STORE_COURSES, "store_CH4", "Q_ch4")
    shown = (*(name for name in named if name in now.values), *(f"{name}_estimated" for name in plant.rates))
    wanted = {"time", *shown, *(f"{name}_std" for name in shown)}
    try:
        table = pd.read_csv(results, usecols=wanted.__contains__, index_col="time")[
            list(dict.fromkeys(wanted - {"time"}))
        ]
        times = pd.to_datetime(table.index, format="ISO8601", utc=now.time.tz is not None)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{results}: cannot be read as this run's results: {error}") from error
    table = table.set_axis(times.tz_convert(now.time.tz) if now.time.tz else times).loc[now.time - _SHOWN :]
    health = summarise_health(plant, now.row, fit.limit, upsets := now.upsets.to_dict("records"))
    if failure:
        health = HealthSummary("bad", "The run has stopped, so this page is out of date.", failure)
    elif now.lost:
        health = HealthSummary(
            "bad", "The estimate has lost track of the readings.", "Do not believe the figures below."
        )
    figures = EstimateFigures(fit.method, table, {}, plant.sensors, fit.limit, list(now.upsets.index), ratios=ratios)
    balance = tabulate_methane(plant, table)
    sketch = (
        None
        if failure or now.lost
        else draw_plant(plant, table, summarise_tanks(plant, now.row, fit.limit, upsets), balance)
    )
    content = {"health": health, "upsets": list_upsets(now.upsets), "figures": figures, "courses": courses}
    write_text(render("reports/templates/status.html", plant=plant, sketch=sketch, balance=balance, **content), path)
