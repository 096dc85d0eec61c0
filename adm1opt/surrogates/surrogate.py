"""A trained network with its names, units and ranges. It is one ONNX file, a function, and a Pyomo block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from adm1opt.adm1da.quantities import get_unit
from adm1opt.arguments import check_count, check_function, check_items, check_mapping, check_number
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Values
from adm1opt.digester.system import get_plant
from adm1opt.embedding.block import MEAN
from adm1opt.embedding.inputs import Range, add_inputs, is_series
from adm1opt.embedding.snapshot import Origin, Snapshot
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.files import StrPath
from adm1opt.nlp.factory import Ipopt
from adm1opt.provenance import read_provenance
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.surrogates.backends import embed_graph, make_torch_module, run_onnxruntime
from adm1opt.surrogates.graph import Graph
from adm1opt.surrogates.storage import NetworkMetadata, read_network, write_network
from adm1opt.surrogates.tracing import build_onnx, trace_pinn
from adm1opt.surrogates.training import TARGET_ERROR, SurrogateTrainer, make_ranges
from adm1opt.times import days_since, decode_time, encode_time, parse_time

# How far the back ends may differ, as a share of each output's size, by the floats that a file computes in.
_MAX_GAPS = {np.float64: 1e-8, np.float32: 1e-4, np.float16: 2e-2}
_PARITY_ROWS = 64
_PYOMO_ROWS = 2  # Pyomo solves only so many of those rows, in each formulation.
_PERTURBATION = 1e-3


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A network whose inputs and outputs have names, and are in physical units. The input `t` is in days.

    One comes from `train`, `of` or `load`.

    Attributes:
        onnx: the ONNX model.
        metadata: what its file says besides the graph.
        source: what messages call it.
        ranges, outputs, units: the inputs' training ranges, the outputs' names, and the units of both.
        errors: a trained surrogate's errors on unseen plans.

    Example:
        >>> now = ao.Snapshot.steady(plant, {"maize": 14, "slurry": 40})
        >>> net = ao.Surrogate.train(now, days=7)
        >>> net(t=[1, 7], maize=16).columns.tolist()
        ['Q_ch4', 'Q_ch4_mean', 'FOS_TAC', 'FOS_TAC_max', 'pH']
    """

    onnx: Any = field(repr=False)
    metadata: NetworkMetadata = field(repr=False)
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
        max_error: float = TARGET_ERROR,
        seed: int = 0,
        progress: Progress = silent,
    ) -> Self:
        """Train a network from the time and constant feed rates to a digester's methane, FOS/TAC and pH.

        Args:
            start: the digester at day 0, as an estimate or a `Snapshot`.
            days: how far ahead the network reaches.
            ranges: the (low, high) rate of any feed, in its own unit and per day for an amount. By default it goes from
                half to twice the present rate.
            outputs: further states or outputs to learn.
            hidden: the widths of the hidden layers, which are otherwise chosen as the task needs.
            max_error: the most that any of the `errors` may be.
            seed: the seed of the plans and of the first weights.
            progress: a function that is told the stage of the work, and the share of it that is done.

        Returns:
            The surrogate. Its inputs are `t` and the feeds.

        Raises:
            InputError: if a feed or an output is unknown, or a setting is out of its range.
            SolverError: if the network misses unseen plans by more than `max_error`.
        """
        max_error = check_number(max_error, "max_error", above=0, infinite=True)
        seed = check_count(seed, "seed")
        check_function(progress, "progress")
        now = Snapshot.of(start)
        now.plant.get_only_tank("a surrogate")
        limits = make_ranges(now, days, check_mapping({} if ranges is None else ranges, "ranges"))
        with single_threaded():
            trainer = SurrogateTrainer(now, limits, check_items(outputs, "outputs", str), hidden, seed)
            network = trainer.fit(progress)
            errors = trainer.test(network)
        worst = max(errors, key=errors.__getitem__)
        if not errors[worst] <= max_error:
            raise SolverError(
                f"{now.plant.source}: on unseen plans the surrogate misses {worst} by {errors[worst]:.3f}, where "
                f"max_error is {max_error:g}.\nThe digester may sour within these ranges; narrow them, or the days."
            )
        units = {name: f"{feed.unit}/d" if feed.is_amount else feed.unit for name, feed in now.plant.feeds.items()}
        inputs = {name: {"unit": units.get(name, "d"), **limit._asdict()} for name, limit in limits.items()}
        traced, scaling = trainer.trace(network)
        details = {"errors": errors, "snapshot": now.to_dict(), "zero": now.time and encode_time(now.time)}
        return cls.from_traced(inputs, traced, {"method": "surrogate", "seed": seed}, scaling=scaling, **details)

    @classmethod
    def of(cls, fit: Any) -> Self:
        """Export the networks of a fitted PINN.

        Args:
            fit: the estimate of a `PINN`.

        Returns:
            A network from the days `t` since the log's first row to the states, outputs and parameters.

        Raises:
            InputError: if the estimate is not a PINN's.
            SolverError: if the network differs from the estimate at any row.
        """
        if not hasattr(fit, "windows"):
            raise InputError("only a PINN's fit is a network; from any other estimate, see Surrogate.train")
        outputs, scaling = trace_pinn(fit)
        inputs = {"t": {"unit": "d", "low": 0.0, "high": float(fit.problem.times[-1])}}
        origin = {"method": "pinn", "seed": fit.settings.seed, "plant": get_plant(fit.problem).to_dict()}
        net = cls.from_traced(inputs, outputs, origin, scaling=scaling, zero=encode_time(fit.times[0]))
        table = net(t=fit.problem.times).set_axis(fit.times).filter(fit.values.columns)
        gap = ((table - fit.values[table.columns]).abs() / (table.abs().max() + 1e-9)).max(axis=None)
        if not gap < _MAX_GAPS[np.float64]:
            raise SolverError(f"{fit.problem.source}: the exported network differs from the fit by {gap:.1e}")
        return net

    @classmethod
    def from_traced(cls, inputs: Mapping[str, Any], outputs: Values, origin: Mapping[str, Any], **details: Any) -> Self:
        """Make a surrogate of outputs that were computed from a `TracedTensor` for each input.

        `origin` goes into the provenance, and the `details` are further fields of the metadata.
        """
        if both := [name for name in inputs if name in outputs]:
            raise InputError(f"{both[0]!r} would be both an input and an output of the network; rename the feed")
        units = {name: get_unit("Q_ch4" if name == MEAN else name) for name in outputs}
        metadata = NetworkMetadata(inputs=inputs, outputs=units, provenance={**origin, **read_provenance()}, **details)
        return cls(build_onnx(list(inputs), outputs), metadata)

    @classmethod
    def load(
        cls, path: StrPath, inputs: Mapping[str, Sequence[float]] | None = None, outputs: Sequence[str] | None = None
    ) -> Self:
        """Read a file that `save` wrote, or the ONNX file of any multilayer perceptron.

        Args:
            path: the file.
            inputs: for a file of your own, the name and the (low, high) training range of each input column, in order.
            outputs: for such a file, the names of its output columns. By default they are y0, y1 and so on.

        Returns:
            The network.

        Raises:
            InputError: if the file cannot be read or embedded, or the names do not fit it.
        """
        return cls(*read_network(path, inputs, outputs), str(path))

    def save(self, path: StrPath) -> None:
        """Write the network as one ONNX file, once its `parity` has been checked.

        Args:
            path: the file.

        Raises:
            InputError: if onnxruntime cannot run the network, or the file cannot be written.
            SolverError: if the back ends disagree about the network. Nothing is written then.
        """
        for backend, gap in self.parity().items():
            if not gap <= _MAX_GAPS[self.precision]:
                raise SolverError(f"{path}: not written, because in {backend} the network is off by {gap:.1e}")
        write_network(self.onnx, self.metadata, path)

    def parity(self) -> dict[str, float]:
        """Run the network at random inputs in onnxruntime, in Pyomo and, if it is installed, in torch.

        Returns:
            For each back end, its largest distance from the outputs of a call, over that output's largest size.

        Raises:
            InputError: if onnxruntime cannot run the network.
        """
        low, high, _ = zip(*self.ranges.values(), strict=True)
        x = np.random.default_rng(0).uniform(low, high, (_PARITY_ROWS, len(low)))
        with single_threaded():
            expected = self._graph(x)
            results = {"onnxruntime": run_onnxruntime(self.onnx, self._graph, x, self.source)}
            if find_spec("torch"):
                import torch

                results["torch"] = self.module()(torch.tensor(x)).numpy()
            for space in ["full"] if self._graph.has_relu else ["reduced", "full"]:
                results[f"Pyomo, {space} space"] = np.array([self._solve_block(row, space) for row in x[:_PYOMO_ROWS]])
        sizes = np.abs(expected).max(axis=0) + 1e-12
        return {name: float(np.max(np.abs(y - expected[: len(y)]) / sizes)) for name, y in results.items()}

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Each input's training range, and its usual value."""
        return {name: Range(entry.low, entry.high, entry.usual) for name, entry in self.metadata.inputs.items()}

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs."""
        return list(self.metadata.outputs)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each input and output."""
        return {name: entry.unit for name, entry in self.metadata.inputs.items()} | self.metadata.outputs

    @property
    def errors(self) -> pd.Series:
        """What 95% of a trained surrogate's errors stay within on unseen plans.

        They are relative, but for pH and a FOS/TAC below 1.
        """
        return pd.Series(self.metadata.errors, dtype=float)

    @property
    def precision(self) -> Any:
        """The NumPy type of the coarsest floats that the file computes in. Blocks and calls are in float64."""
        return self._graph.precision

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **more: Any) -> pd.DataFrame:
        """Evaluate the network.

        Args:
            inputs, more: numbers or equally long arrays by name, in their `units`. An input that is not named takes its
                usual value.

        Returns:
            A row of outputs for each row of inputs.

        Raises:
            InputError: if an input is unknown, missing, or outside its range.
        """
        given = {name: limit.usual for name, limit in self.ranges.items() if limit.usual is not None}
        given |= self._merge_inputs(inputs, more)
        if missing := [name for name in self.ranges if name not in given]:
            raise InputError(f"{self.source}: needs a value of {missing[0]}")
        try:
            columns = np.broadcast_arrays(*(np.asarray(given[name], dtype=float).ravel() for name in self.ranges))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.source}: its inputs should be numbers, or equally long arrays of them") from error
        if not len(columns[0]):
            return pd.DataFrame(columns=self.outputs)
        for (name, limit), column in zip(self.ranges.items(), columns, strict=True):
            limit.check(name, column.min(), column.max())
        return pd.DataFrame(self._graph(np.column_stack(columns)), columns=self.outputs)

    def at(self, times: Any, **feeds: Any) -> pd.DataFrame:
        """Evaluate the network by date and time, in place of the days `t`.

        Args:
            times: one or more dates and times.
            feeds: the other inputs, as for a call.

        Returns:
            The outputs by time.

        Raises:
            InputError: if the network has no date at which it starts, or as for a call.
        """
        if self.metadata.zero is None:
            raise InputError(f"{self.source}: has no date at which it starts")
        zero = decode_time(*self.metadata.zero)
        times = [parse_time(time, zero.tz, "time") for time in (times if is_series(times) else [times])]
        table = self(t=[days_since(zero, time) for time in times], **feeds)
        return table.set_axis(pd.DatetimeIndex(times, name="time"))

    def module(self) -> Any:
        """Give the network to torch.

        Returns:
            A module from (rows, inputs) to (rows, outputs), in physical units. It does not check the ranges.
        """
        return make_torch_module(self._graph)

    def block(self, inputs: Mapping[str, Any] | None = None, /, *, formulation: str | None = None, **more: Any) -> Any:
        """Make a Pyomo block of the network.

        Args:
            inputs, more: a number or a Pyomo expression by name, in its unit. An input that is not named takes its
                usual value or, without one, is free. `t` may also be a list of days.
            formulation: "reduced" or "full" space, or "integer", which gives Relu units binary variables. By default it
                is the smallest that IPOPT can solve.

        Returns:
            A block with `input[name]`, which is held to the training range, and `output[name]`. With a list of days,
            the outputs are `output[name, t]`.

        Raises:
            InputError: if an input is unknown or outside its range, or the formulation does not suit the network.
        """
        given: dict[Any, Any] = self._merge_inputs(inputs, more)
        ranges: dict[Any, Range] = dict(self.ranges)
        times = []
        if is_series(given.get("t")):
            times = list(given.pop("t"))
            if not (times and len(set(map(repr, times))) == len(times) and np.isreal(times).all()):
                raise InputError("a list of days t should hold different numbers")
            given |= {("t", time): time for time in times}
            ranges |= dict.fromkeys([("t", time) for time in times], ranges.pop("t"))
        b = pyo.Block(concrete=True)
        with single_threaded():
            add_inputs(b, given, ranges)
            rows = [[b.input[n if n in ranges else (n, time)] for n in self.ranges] for time in times or [None]]
            outputs = [dict(zip(self.outputs, y, strict=True)) for y in embed_graph(b, self._graph, rows, formulation)]
        if times:
            by_time = {(name, t): y[name] for t, y in zip(times, outputs, strict=True) for name in y}
            b.output = pyo.Expression(self.outputs, times, initialize=by_time)
        else:
            b.output = pyo.Expression(self.outputs, initialize=outputs[0])
        if self._snapshot:
            b.origin = Origin(self._snapshot, times or [b.input["t"]], bool(times))
        return b

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.onnx)

    @cached_property
    def _snapshot(self) -> Snapshot | None:
        return Snapshot.from_dict(self.metadata.snapshot, self.source) if self.metadata.snapshot else None

    def _merge_inputs(self, inputs: Mapping[str, Any] | None, more: Mapping[str, Any]) -> dict[str, Any]:
        given = {**({} if inputs is None else inputs), **more}
        check_names(given, self.ranges, "input")
        return given

    def _solve_block(self, row: Float[Array, "inputs"], formulation: str) -> list[float]:
        """Return the outputs that IPOPT finds. A block starts at NumPy's values, so it is first moved off them."""
        m = pyo.ConcreteModel()
        m.net = self.block(dict(zip(self.ranges, row.tolist(), strict=True)), formulation=formulation)
        for variable in m.component_data_objects(pyo.Var):
            if not variable.fixed:
                variable.set_value((variable.value or 0.0) + _PERTURBATION, skip_validation=True)
        solved = pyo.check_optimal_termination(Ipopt({"tol": 1e-10, "bound_relax_factor": 1e-12}).solve(m))
        return [pyo.value(output) if solved else np.inf for output in m.net.output.values()]
