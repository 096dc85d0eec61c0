"""The commands that lead from a plant's own log to a plant file that reads it rightly."""

import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import describe_set_aside
from adm1opt.cli.options import End, LogFiles, PlantFile, Start
from adm1opt.errors import InputError
from adm1opt.files import check_outputs, write_text


def init(
    log_files: LogFiles,
    out: Annotated[Path | None, typer.Option(help="The plant file to write. Default: standard output.")] = None,
    volume: Annotated[float | None, typer.Option(min=1e-6, max=1e6, help="The digester's liquid volume in m³.")] = None,
    temperature: Annotated[float | None, typer.Option(min=5, max=70, help="Its temperature in °C.")] = None,
    tank: Annotated[
        str | None, typer.Option(help="Draft one digester alone: its number or letter, or main. Default: all tanks.")
    ] = None,
    start: Start = None,
    end: End = None,
    sheet: Annotated[list[str] | None, typer.Option(help="A worksheet to read. May be repeated. Default: all.")] = None,
    time: Annotated[
        list[str] | None, typer.Option(help="The time column, if it is not found. May be repeated.")
    ] = None,
    time_format: Annotated[str | None, typer.Option(help="[log] time_format, such as days or %d.%m.%Y.")] = None,
    time_zero: Annotated[str | None, typer.Option(help="[log] time_zero: the date from which the time counts.")] = None,
    date_order: Annotated[str | None, typer.Option(help="[log] date_order: dmy, mdy or ymd.")] = None,
    zone: Annotated[str | None, typer.Option(help="[log] zone, such as Europe/Berlin.")] = None,
    decimal: Annotated[str | None, typer.Option(help="[log] decimal: a point or a comma.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="[log] delimiter.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(help="A code for an unknown value, such as -999. May be repeated.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="[log] encoding, such as cp1250.")] = None,
) -> None:
    """Draft a plant file from a log's columns."""
    from adm1opt.drafting.draft import SKIPPED

    check_outputs([out], log_files)
    if out and out.exists():
        raise InputError(f"{out}: exists already; choose another name")
    form: dict[str, Any] = {"sheets": sheet, "time": time, "time_format": time_format, "time_zero": time_zero}
    form |= {"date_order": date_order, "zone": zone, "decimal": decimal, "delimiter": delimiter}
    form |= {"missing": missing, "encoding": encoding}
    given = {key: value for key, value in form.items() if value}
    try:
        text = ao.draft(*log_files, volume=volume, temperature=temperature, tank=tank, start=start, end=end, **given)
    except InputError as error:
        raise InputError(_name_options(str(error), form)) from None
    for line in text.splitlines():
        if line.startswith(SKIPPED):
            print(_name_options(line.removeprefix("# "), form), file=sys.stderr)
    if out:
        write_text(text, out)
    print(f"Wrote {out}; go through its comments" if out else text.removesuffix("\n"))


def check(plant_file: PlantFile, log_files: LogFiles, start: Start = None, end: End = None) -> None:
    """Show what was understood of a log, and catch a likely mistake in its units."""
    plant = ao.Plant.load(plant_file)
    log = plant.read_log(*log_files, start=start, end=end)
    inspection = ao.check(plant, log)
    print(inspection)
    if len(inspection.set_aside):
        print("", *describe_set_aside(inspection.set_aside), sep="\n")
    if inspection.mistakes and plant.log.check_units:
        raise InputError(f"{log.source}: {'; and '.join(inspection.mistakes[:2])}")
    print("", *inspection.mistakes or ["No likely mistake was found."], sep="\n")


def _name_options(message: str, keys: Collection[str]) -> str:
    """Return a message with options in place of the `keys` of [log], since there is no plant file yet."""
    for key in keys:
        message = re.sub(rf"\[log\] {key}\b", f"--{key.replace('_', '-').removesuffix('s')}", message)
    return message
