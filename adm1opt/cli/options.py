"""The options that several commands share, and the reading of their values."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.errors import InputError
from adm1opt.estimators.registry import METHODS
from adm1opt.files import check_outputs


def _check_table_name(path: Path) -> Path:
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"{path}: results are written as CSV, so the name should end in .csv")
    return path


def _check_plot_name(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return path


def _check_page_name(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html")
    return path


PlantFile = Annotated[Path, typer.Argument(metavar="PLANT", help="The plant file (TOML).")]
LogFiles = Annotated[list[Path], typer.Argument(metavar="LOG...", help="Tables: CSV, Excel or Parquet.")]
Out = Annotated[Path, typer.Option(callback=_check_table_name, help="The result table to write (CSV).")]
Start = Annotated[str | None, typer.Option(metavar="TIME", help="Use no row before this, such as 2026-01-13T06:00.")]
End = Annotated[str | None, typer.Option(metavar="TIME", help="Use no row after this.")]
Method = Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")]
Plot = Annotated[
    Path | None, typer.Option(callback=_check_plot_name, help="Also draw the main states (PNG, SVG or PDF).")
]
Report = Annotated[
    Path | None, typer.Option(callback=_check_page_name, help="Also check the estimate, and write a page.")
]
Folder = Annotated[Path, typer.Option(help="The folder to write.")]
Limit = Annotated[
    float | None,
    typer.Option(help="The FOS/TAC that alarm_probability is about; titrated, if the plant titrates. Default: 0.6."),
]
Solver = Annotated[str | None, typer.Option(help="An ipopt or pounce executable, in place of the built-in IPOPT.")]
Horizon = Annotated[str | None, typer.Option(help="MHE: the window's length. Default: 1d.")]
Element = Annotated[str | None, typer.Option(help="The longest finite element. Default: 12h, for MHE 6h.")]
Every = Annotated[str | None, typer.Option(help="MHE: the time between solves. Default: 1h, or each row with --bound.")]
Bound = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=LOW:HIGH", help="MHE: as in acetate=:3 or k_m_ac=4:10. May be repeated."),
]
ObserverFile = Annotated[
    Path | None,
    typer.Option(help="A file from adm1opt train. Default: the plant's cached observer, trained if need be."),
]
Seed = Annotated[int | None, typer.Option(min=0, help="For the networks. Default: 0.")]
Device = Annotated[str | None, typer.Option(help="Where torch runs, such as cuda. Default: cpu.")]


def load_plant(path: Path, outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> "ao.Plant":
    """Read a plant file, and refuse `outputs` that would replace it, its substrate files or the other `inputs`."""
    from adm1opt.schema.substrates import list_files

    plant = ao.Plant.load(path)
    check_outputs(outputs, [path, *list_files(path), *inputs])
    return plant


def read_log(plant: "ao.Plant", paths: list[Path], start: str | None, end: str | None, **options: Any) -> "ao.Log":
    """Read a plant's log, and print what the reader left out or had to interpret."""
    log = plant.read_log(*paths, start=start, end=end, **options)
    print_notes(log)
    return log


def print_notes(log: "ao.Log") -> None:
    """Print the reader's notes on a log."""
    for note in log.notes:
        print(f"Note: {note}")
