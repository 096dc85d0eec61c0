"""The commands that lead from a plant's own log to a plant file that reads it rightly."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import set_aside
from adm1opt.cli.options import End, LogFiles, PlantFile, Start
from adm1opt.errors import InputError
from adm1opt.files import check_outputs, write_text


def init(
    log_files: LogFiles,
    out: Annotated[Path | None, typer.Option(help="The plant file to write. Default: standard output.")] = None,
    volume: Annotated[float | None, typer.Option(min=1e-6, max=1e6, help="The digester's liquid volume in m³.")] = None,
    temperature: Annotated[float | None, typer.Option(min=5, max=70, help="Its temperature in °C.")] = None,
    time: Annotated[
        list[str] | None, typer.Option(help="The time column, if it is not found. May be repeated.")
    ] = None,
    time_format: Annotated[str | None, typer.Option(help="[log] time_format.")] = None,
    date_order: Annotated[str | None, typer.Option(help="[log] date_order: dmy, mdy or ymd.")] = None,
    zone: Annotated[str | None, typer.Option(help="[log] zone, such as Europe/Berlin.")] = None,
    encoding: Annotated[str | None, typer.Option(help="[log] encoding, such as cp1252.")] = None,
) -> None:
    """Draft a plant file from a log's columns."""
    check_outputs([out], log_files)
    if out and out.exists():
        raise InputError(f"{out}: exists already; choose another name")
    form: dict[str, Any] = {
        "time": time,
        "time_format": time_format,
        "date_order": date_order,
        "zone": zone,
        "encoding": encoding,
    }
    given = {key: value for key, value in form.items() if value}
    try:
        text = ao.draft(*log_files, volume=volume, temperature=temperature, **given)
    except InputError as error:  # there is no [log] table yet
        raise InputError(re.sub(r"\[log\] (\w+)", lambda key: _option(key, form), str(error))) from None
    if out:
        write_text(text, out)
    print(f"Wrote {out}; go through its comments" if out else text.removesuffix("\n"))


def check(plant_file: PlantFile, log_files: LogFiles, start: Start = None, end: End = None) -> None:
    """Show what was understood of a log, and catch a likely mistake in its units."""
    plant = ao.Plant.load(plant_file)
    found = ao.check(plant, log := plant.read_log(*log_files, start=start, end=end))
    print(found)
    if len(found.set_aside):
        print("", *set_aside(found.set_aside), sep="\n")
    if found.mistakes and plant.log.check_units:
        raise InputError(f"{log.source}: {'; and '.join(found.mistakes[:2])}")
    print("", *found.mistakes or ["No likely mistake was found."], sep="\n")


def _option(key: re.Match[str], options: dict[str, Any]) -> str:
    return f"--{key[1].replace('_', '-')}" if key[1] in options else key[0]
