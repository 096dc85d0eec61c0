"""A trained network with its names, units and range: one ONNX file, a function, and a Pyomo block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from adm1opt.adm1da.species import get_unit
from adm1opt.arguments import check_count, check_function, check_items, check_mapping, check_number
from adm1opt.dae.equations import Values
from adm1opt.digester.system import get_plant
from adm1opt.embedding.inputs import Range, add_inputs, is_series
from adm1opt.embedding.resimulation import Origin
from adm1opt.embedding.snapshot import MEAN, Snapshot
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.files import StrPath
from adm1opt.provenance import read_provenance
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.surrogates import storage
from adm1opt.surrogates.exporting import of_course, of_pinn
from adm1opt.surrogates.formulations import chosen, embedder
from adm1opt.surrogates.graph import Graph, find_precision
from adm1opt.surrogates.parity import parities, torch_module
from adm1opt.surrogates.storage import Label
from adm1opt.surrogates.tracing import written
from adm1opt.surrogates.training import AIM, SurrogateTrainer
from adm1opt.times import days_since, decode_time, encode_time, parse_time

_PARITY = {np.float64: 1e-8, np.float32: 1e-4, np.float16: 2e-2}


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A network whose inputs and outputs have names, and are in physical units. `t` is in days."""

    onnx: Any = field(repr=False)
    label: Label = field(repr=False)
    source: str = "the surrogate"

    def __repr__(self) -> str:
        return f"Surrogate({', '.join(self.ranges)} → {', '.join(self.outputs)})"

    @classmethod
    def train(
        cls,
        start: Any,
        days: float = 14,
        *,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        outputs: Sequence[str] = (),
        hidden: Sequence[int] | None = None,
        max_error: float = AIM,
        seed: int = 0,
        progress: Progress = silent,
    ) -> Self:
        """From time and constant feed rates to methane, FOS/TAC, pH and further `outputs`, such as states.

        Args:
            start: an estimate or a `Snapshot`.
            ranges: (low, high) by feed. By default from half to twice its present rate.
            hidden: the widths of the hidden layers, which are otherwise chosen as the task needs.
            max_error: `SolverError` is raised if any of the `errors` is larger.
        """
        max_error = check_number(max_error, "max_error", above=0, infinite=True)
        seed = check_count(seed, "seed")
        check_function(progress, "progress")
        ranges = check_mapping({} if ranges is None else ranges, "ranges")
        course = SurrogateTrainer.of(
            now := Snapshot.of(start), days, ranges, check_items(outputs, "outputs", str), seed
        )
        with single_threaded():
            errors = course.tested(network := course.taught(hidden, progress))
        if not errors[worst := max(errors, key=errors.__getitem__)] <= max_error:
            raise SolverError(
                f"{now.plant.source}: on unseen plans the surrogate misses {worst} by {errors[worst]:.3f}, where "
                f"max_error is {max_error:g}.\nThe digester may sour within these ranges; narrow them, or the days."
            )
        traced, scaling = of_course(course, network)
        units = {"t": "d"} | {name: feed.unit + "/d" * feed.is_amount for name, feed in now.plant.feeds.items()}
        inputs = {name: {"unit": units[name], **own._asdict()} for name, own in course.ranges.items()}
        told = {
            "scaling": scaling,
            "errors": errors,
            "snapshot": now.to_dict(),
            "zero": now.time and encode_time(now.time),
        }
        return cls.traced(inputs, traced, {"method": "surrogate", "seed": seed}, **told)

    @classmethod
    def of(cls, fit: Any) -> Self:
        """A fitted PINN, from the days `t` since its log's first row to the states, outputs and parameters."""
        if not hasattr(fit, "windows"):
            raise InputError("only a PINN's fit is a network; from any other estimate, see Surrogate.train")
        (outputs, scaling), days = of_pinn(fit), fit.problem.times
        inputs = {"t": {"unit": "d", "low": 0.0, "high": float(days[-1])}}
        made = {"method": "pinn", "seed": fit.settings.seed, "plant": get_plant(fit.problem).to_dict()}
        net = cls.traced(inputs, outputs, made, scaling=scaling, zero=encode_time(fit.times[0]))
        own = net(t=days).set_axis(fit.times).filter(fit.values.columns)
        if not (gap := ((own - fit.values[own.columns]).abs() / (own.abs().max() + 1e-9)).max(axis=None)) < 1e-8:
            raise SolverError(f"{fit.problem.source}: the exported network differs from the fit by {gap:.1e}")
        return net

    @classmethod
    def traced(cls, inputs: Mapping[str, Any], outputs: Values, made: Mapping[str, Any], **told: Any) -> Self:
        """From outputs that were worked out on a `Tensor` for each input."""
        for name in inputs.keys() & outputs.keys():
            raise InputError(f"{name!r} would be both an input and an output of the network; rename the feed")
        units = {name: get_unit("Q_ch4" if name == MEAN else name) for name in outputs}
        label = Label.model_validate(
            {"inputs": inputs, "outputs": units, "provenance": {**made, **read_provenance()}} | told
        )
        return cls(written(list(inputs), outputs), label)

    @classmethod
    def load(
        cls, path: StrPath, inputs: Mapping[str, Sequence[float]] | None = None, outputs: Sequence[str] | None = None
    ) -> Self:
        """A file that `save` wrote or, with each input's (low, high) in order, any multilayer perceptron."""
        return cls(*storage.read(path, inputs, outputs), str(path))

    def save(self, path: StrPath) -> None:
        """Write one ONNX file, unless torch, onnxruntime and Pyomo disagree about it."""
        for backend, gap in self.parity().items():
            if not gap <= _PARITY[self.precision]:
                raise SolverError(f"{path}: not written, because in {backend} the network is off by {gap:.1e}")
        storage.write(self.onnx, self.label, path)

    def parity(self) -> dict[str, float]:
        """For each back end, its largest distance from this object's outputs, over that output's largest size."""
        with single_threaded():
            return parities(self)

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Each input's training range, and its usual value."""
        return {name: Range(own.low, own.high, own.usual) for name, own in self.label.inputs.items()}

    @property
    def outputs(self) -> list[str]:
        return list(self.label.outputs)

    @property
    def units(self) -> dict[str, str]:
        return {name: own.unit for name, own in self.label.inputs.items()} | self.label.outputs

    @property
    def errors(self) -> pd.Series:
        """What 95% of a trained surrogate's errors stay within on unseen plans.

        They are relative, but for pH and a FOS/TAC below 1.
        """
        return pd.Series(self.label.errors, dtype=float)

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.onnx)

    @property
    def precision(self) -> Any:
        """That of the file. Blocks and calls are in float64."""
        return find_precision(self.onnx)

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **more: Any) -> pd.DataFrame:
        """A row of outputs for each row of inputs, which are numbers or equally long arrays."""
        check_names(given := {**({} if inputs is None else inputs), **more}, self.ranges, "input")
        if missing := [name for name, own in self.ranges.items() if own.usual is None and name not in given]:
            raise InputError(f"{self.source}: needs a value of {missing[0]}")
        try:
            columns = (np.asarray(given.get(name, own.usual), dtype=float).ravel() for name, own in self.ranges.items())
            x = np.column_stack(np.broadcast_arrays(*columns))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.source}: its inputs should be numbers, or equally long arrays of them") from error
        for (name, own), column in zip(self.ranges.items(), x.T, strict=True) if len(x) else ():
            own.check(name, column.min(), column.max())
        return pd.DataFrame(self.graph(x) if len(x) else None, columns=self.outputs)

    def at(self, times: Any, **feeds: Any) -> pd.DataFrame:
        """As a call, by date and time."""
        if self.label.zero is None:
            raise InputError(f"{self.source}: has no date at which it starts")
        zero = decode_time(*self.label.zero)
        moments = [parse_time(time, zero.tz, "time") for time in (times if is_series(times) else [times])]
        table = self(t=[days_since(zero, own) for own in moments], **feeds)
        return table.set_axis(pd.DatetimeIndex(moments, name="time"))

    def module(self) -> Any:
        """A torch module from (rows, inputs) to (rows, outputs). It does not check the ranges."""
        return torch_module(self.graph)

    def block(self, inputs: Mapping[str, Any] | None = None, /, *, formulation: str | None = None, **more: Any) -> Any:
        """A Pyomo block with `input[name]`, held to the training range, and `output[name]`.

        Each input is a number or a Pyomo expression. One that is not named takes its usual value or, without one, is
        free. With a list of days `t`, the outputs are `output[name, t]`.

        Args:
            formulation: "reduced" or "full" space; or "integer", which gives Relu units binary variables.
        """
        check_names(given := {**({} if inputs is None else inputs), **more}, self.ranges, "input")
        b, times = pyo.Block(concrete=True), list(given.pop("t")) if is_series(given.get("t")) else None
        if times is not None and not (times and len(set(map(repr, times))) == len(times) and np.isreal(times).all()):
            raise InputError("a list of days t should hold different numbers")
        ranges: dict[Any, Range] = {name: own for name, own in self.ranges.items() if name != "t" or times is None}
        ranges |= {("t", time): self.ranges["t"] for time in times or ()}
        with single_threaded():
            add_inputs(b, given | {("t", time): time for time in times or ()}, ranges)
            embed, outputs = embedder(b, self.graph, chosen(self.graph, formulation)), dict[Any, Any]()
            for time in times or [None]:
                found = embed([b.input[name if name in ranges else (name, time)] for name in self.ranges])
                outputs |= {(n, time) if times else n: own for n, own in zip(self.outputs, found, strict=True)}
            b.output = pyo.Expression(self.outputs, *[times] * bool(times), initialize=outputs)
        if self._snapshot:
            b.origin = Origin(self._snapshot, times or [b.input["t"]], bool(times))
        return b

    @cached_property
    def _snapshot(self) -> Snapshot | None:
        return Snapshot.from_dict(self.label.snapshot, self.source) if self.label.snapshot else None
