"""The file of a PINN's fit: its networks, with the plant and the log that they were trained on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adm1opt.archive import Archive, Record
from adm1opt.digester.migration import find_stored_order, is_released_layout
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.setup import LEAD
from adm1opt.digester.system import DigesterSystem, get_plant
from adm1opt.digester.unknowns import build_estimation_model, build_plain_model
from adm1opt.estimators.pinn.network import TimeNetwork, list_network_outputs
from adm1opt.estimators.pinn.window_fit import WindowFit
from adm1opt.estimators.pinn.windows import cut_window
from adm1opt.files import StrPath
from adm1opt.inference.gaussian import GaussianMixture, PriorComponent
from adm1opt.inference.problem import Hindsight, Problem, Rival
from adm1opt.inference.records import RECORDS, check_axis_names, list_axis_names
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import PYADM1ODE_PRESSURE, migrate_plant
from adm1opt.times import decode_time, encode_time

_FILE = Archive("PINN", 3)
_SCHEMA = (
    *RECORDS,
    Record(
        "Piece",
        WindowFit,
        "start end until prior network course:reference theta errors reach:step_length history drift",
    ),
    Record("Network", TimeNetwork, "centres widths weights bias"),
    Record("Rival", Rival, "prior noise weight"),
    Record("Hindsight", Hindsight, "rivals upsets sigmas lost"),
)
_RELEASED_ROUGHNESS = 8.0  # The factor on the first release's process noise that gives today's.
_RELEASED_ION_SHARE = 0.4  # What its noise on the strong ions then is of today's.


class StoredFit(NamedTuple):
    """What a file holds. `widening` is as in a `PINNFit`."""

    settings: dict[str, Any]
    problem: Problem
    windows: Sequence[WindowFit]
    widening: float


def write_fit(path: StrPath, fit: StoredFit) -> None:
    """Write the fit of a plant's problem."""
    problem = fit.problem
    model = problem.model
    inputs = dict(zip(model.dae.inputs, model.inputs(model.idle_controls, model.nominal), strict=True))
    assert problem.zero
    content = {
        "method": "pinn",
        "settings": fit.settings,
        "plant": get_plant(problem).to_dict(),
        "names": list_axis_names(model),
        "pieces": fit.windows,
        "zero": encode_time(problem.zero),
        "prior": problem.prior,
        "unread": problem.mixture and problem.mixture.best.unread,
        "noise": problem.noise,
        "hindsight": problem.hindsight,
        "factor": fit.widening,
        "pressure": {name: inputs[name] for name in PYADM1ODE_PRESSURE if name in inputs},
        "log": (problem.schedule, problem.readings, problem.times),
    }
    _FILE.write(path, content, _SCHEMA)


@contextmanager
def open_fit(path: StrPath) -> Iterator[StoredFit]:
    """Yield what `write_fit` was given. If the block fails on what the file holds, the file is blamed."""
    with _FILE.open(path, lambda _: _SCHEMA) as saved:
        is_format_1 = saved["format"] == 1
        plant = (migrate_plant if is_format_1 else Plant.from_dict)(saved["plant"], source=str(path))
        schedule, readings, times = saved["log"]
        build = build_plain_model if is_released_layout(saved.get("names", {})) else build_estimation_model
        # A network's gas flow holds only at the exact pressure of its training, which may follow the temperature.
        model = hold_inputs(build(plant, readings), PYADM1ODE_PRESSURE if is_format_1 else saved["pressure"])
        problem = Problem(
            model,
            saved["prior"],
            schedule,
            readings,
            -LEAD,
            times,
            zero=decode_time(*saved["zero"]),
            system=DigesterSystem.from_plant(plant),
            trusted=True,
        )
        if saved["format"] < _FILE.version:
            yield _migrate(saved, problem)
            return
        check_axis_names(saved["names"], model, path)
        mixture = GaussianMixture([PriorComponent(problem.prior, unread=saved["unread"])])
        problem = problem.replace(mixture=mixture, learned=saved["noise"], hindsight=saved["hindsight"])
        yield StoredFit(saved["settings"], problem, saved["pieces"], saved["factor"])


def _migrate(saved: Mapping[str, Any], problem: Problem) -> StoredFit:
    """Convert a fit of an earlier format. Its networks gave the sensors' lasting errors, which become their drift."""
    model = problem.model
    plant = get_plant(problem)
    order = find_stored_order(model)
    lasting = sum(not parameter.listed for parameter in model.parameters)
    # Those outputs came after the other states, and before the algebraic variables.
    first = sum(name in model.dae.states for name in list_network_outputs(model))
    columns = np.arange(first, first + lasting)

    def without_lasting(network: TimeNetwork) -> TimeNetwork:
        return replace(network, weights=np.delete(network.weights, columns, 1), bias=np.delete(network.bias, columns))

    windows = []
    for old in saved["pieces"]:
        errors = old.network(cut_window(problem, old.start, old.end, old.prior).grid)[:, columns]
        networks = {name: without_lasting(getattr(old, name)) for name in ("network", "reference")}
        drift = np.pad(errors - errors[0], ((0, 0), (len(old.theta), 0))) if lasting else None
        windows.append(
            replace(old, prior=old.prior[order], theta=np.append(old.theta, errors[0]), drift=drift, **networks)
        )

    stated = [
        p.name for p in model.parameters if not p.listed or p.name in plant.drifts or plant.estimate.drift is not None
    ]
    scales = np.where(np.isin(model.point_names, stated), 1, saved["roughness"] / _RELEASED_ROUGHNESS)
    scales[model.point_names.index("S_an")] *= _RELEASED_ION_SHARE
    noise = replace(model.stated_noise, process_std=scales * model.process_noise_std)
    factors = [saved.get("widening", {}).get(name, 1.0) for name in model.instrument_names]
    problem = problem.replace(prior=problem.prior[order], learned=noise)
    return StoredFit(saved["settings"], problem, windows, float(np.sqrt(np.mean(np.square(factors)))))
