"""The commands that judge estimators: on a plant's own log, and on twins."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import adm1opt as ao
from adm1opt.cli.console import show_progress
from adm1opt.cli.options import End, Folder, Limit, LogFiles, ObserverFile, PlantFile, Start, read_log
from adm1opt.errors import InputError
from adm1opt.estimators.registry import METHODS, ONLINE, WHOLE_RECORD, check_method


def reconcile(
    plant_file: PlantFile,
    log_files: LogFiles,
    out: Folder,
    start: Start = None,
    end: End = None,
    causal: Annotated[bool, typer.Option("--causal", help=f"Check {', '.join(ONLINE)}.")] = False,
    method: Annotated[
        list[str] | None,
        typer.Option(help=f"One of: {', '.join(METHODS)}. May be repeated. Default: {', '.join(WHOLE_RECORD)}."),
    ] = None,
    result: Annotated[
        list[Path] | None,
        typer.Option(help="A result table to check, in place of the default methods. May be repeated."),
    ] = None,
    limit: Limit = None,
    observer: ObserverFile = None,
) -> None:
    """Check estimators against each other, the readings and the physics, and fuse them."""
    from adm1opt.reconciliation.reconcile import list_default_methods
    from adm1opt.reconciliation.result import FOLDER, FUSED, REPORT, make_file_names
    from adm1opt.schema.substrates import list_files

    if causal and method:
        raise InputError("--causal and --method both choose the methods; give one of them")
    plant = ao.Plant.load(plant_file)
    chosen = method or (() if result and not causal else list_default_methods(plant, causal))
    methods: dict[str, Any] = dict.fromkeys(map(check_method, chosen))
    if observer:
        if "observer" not in methods:
            raise InputError("--observer needs --causal or --method observer")
        methods["observer"] = ao.Observer(ao.Observer.load(observer).network, limit=limit or ao.Observer.limit)
    written = [FUSED, REPORT, *make_file_names(methods).values()]
    tables = result or []
    stems = [path.stem for path in tables]
    for path in tables:
        methods[path.stem if stems.count(path.stem) == 1 and path.stem not in methods else str(path)] = path
    log = read_log(plant, log_files, start, end)
    inputs = tuple(filter(None, [plant_file, *list_files(plant_file), *log_files, *tables, observer]))
    FOLDER.check(out, written, inputs)
    with show_progress() as progress:
        check = ao.reconcile(plant, log, methods, limit=limit, progress=progress)
        progress("writing the report", None)
        replace(check, inputs=inputs).save(out)
    print(f"{check}\nWrote {out / REPORT}, and beside it the verdict and the tables")


def study(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (TOML).")],
    out: Folder,
    workers: Annotated[int | None, typer.Option(min=1, help="Local processes. Default: one for each core.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, to run there.")] = None,
) -> None:
    """Compare estimators and sensors on simulated plants. Run it again to resume."""
    design = ao.Study.load(study_file)
    with show_progress() as progress:
        result = ao.study(design, out, workers=workers, cluster=cluster, progress=progress)
    resumed = f"{result.resumed} runs were finished already. " if result.resumed else ""
    print(f"{result}\n\n{resumed}Wrote {out / 'report.html'}, and beside it the tables")
    if result.runs.loc[result.runs["kind"] != "baseline", "error"].notna().all():
        raise ao.SolverError(f"{study_file}: every run failed, the first with {result.runs['error'].dropna().iloc[0]}")
