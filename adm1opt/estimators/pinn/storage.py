"""The file of a PINN's fit: its networks, with the plant and the log that they were trained on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from adm1opt.archive import Archive, Record
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.setup import LEAD
from adm1opt.digester.system import DigesterSystem, get_plant
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.estimators.pinn.network import TimeNetwork
from adm1opt.estimators.pinn.window_fit import WindowFit
from adm1opt.files import StrPath
from adm1opt.inference.problem import Problem
from adm1opt.inference.records import RECORDS, check_axis_names, list_axis_names
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import PYADM1ODE_PRESSURE, migrate_plant
from adm1opt.times import decode_time, encode_time

_FILE = Archive("PINN", 2)
_SCHEMA = (
    *RECORDS,
    Record("Piece", WindowFit, "start end until prior network course:reference theta errors reach:step_length history"),
    Record("Network", TimeNetwork, "centres widths weights bias"),
)


def write_fit(path: StrPath, settings: Mapping[str, Any], problem: Problem, fits: Sequence[WindowFit]) -> None:
    """Write the fit of a plant's problem."""
    plant = get_plant(problem)
    model = problem.model
    inputs = dict(zip(model.dae.inputs, model.inputs(model.idle_controls, model.nominal), strict=True))
    assert problem.zero
    content = {
        "method": "pinn",
        "settings": settings,
        "plant": plant.to_dict(),
        "names": list_axis_names(model),
        "pieces": fits,
        "zero": encode_time(problem.zero),
        "roughness": model.noise_policy.scales[0],
        "prior": problem.prior,
        "widening": problem.inflation,
        "pressure": {name: inputs[name] for name in PYADM1ODE_PRESSURE},
        "log": (problem.schedule, problem.readings, problem.times),
    }
    _FILE.write(path, content, _SCHEMA)


@contextmanager
def open_fit(path: StrPath) -> Iterator[tuple[dict[str, Any], Problem, Sequence[WindowFit]]]:
    """Yield what `write_fit` was given. If the block fails on what the file holds, the file is blamed."""
    with _FILE.open(path, lambda _: _SCHEMA) as saved:
        is_format_1 = saved["format"] == 1
        plant = (migrate_plant if is_format_1 else Plant.from_dict)(saved["plant"], source=str(path))
        schedule, readings, times = saved["log"]
        # A network's gas flow holds only at the exact pressure of its training, which may follow the temperature.
        model = build_estimation_model(plant, readings, saved["roughness"])
        model = hold_inputs(model, PYADM1ODE_PRESSURE if is_format_1 else saved["pressure"])
        check_axis_names(saved.get("names", {}), model, path)
        context = {"zero": decode_time(*saved["zero"]), "inflation": saved.get("widening", {})}
        system = DigesterSystem.from_plant(plant)
        problem = Problem(
            model, saved["prior"], schedule, readings, -LEAD, times, **context, system=system, trusted=True
        )
        yield saved["settings"], problem, saved["pieces"]
