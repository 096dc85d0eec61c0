"""One window of a log: training its network, and what that network then says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from adm1opt.arrays import Array
from adm1opt.errors import SolverError
from adm1opt.estimators.pinn.loss import Loss, Unknowns
from adm1opt.estimators.pinn.network import PhysicsGrid, TimeNetwork, decoded, encoded, predicted
from adm1opt.estimators.pinn.training import Span, Trained, train
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Trajectory
from adm1opt.integrate.integrator import get_rtol

_FAR = 0.4  # in any logarithm
_FLOOR = 3e-3  # of a state's highest value in a window. A logarithm that climbs from a mere trace has too sharp a knee


@dataclass(frozen=True)
class WindowFit:
    """A network that was trained from `start` to `end`, in days since the log's first row.

    Attributes:
        until: up to where it speaks for the fit. A sliding window takes over from there.
        prior: the belief about the point at `start`, from the readings before it.
        reference: the network that training began from.
        theta, errors: the parameters as a point has them, and the feeds' errors in each of the problem's steps.
        step_length: the optimiser's state.
        history: (steps, 3), the data, physics and prior terms of the loss.
    """

    start: float
    end: float
    until: float
    prior: Gaussian
    network: TimeNetwork
    reference: TimeNetwork
    theta: Array
    errors: Array
    step_length: float
    history: Array

    def parameters(self, model: Model) -> Array:
        return np.exp(self.theta, out=self.theta.copy(), where=model.logarithmic[len(model.dae.states) :])

    def variables(self, problem: Problem, days: Array) -> tuple[Array, Array]:
        """Rows of the DAE's variables and inputs. `problem` is this piece's."""
        model, steps = problem.model, problem.steps
        rows = (np.searchsorted(steps.edges, days) - 1).clip(0, len(self.errors) - 1)
        inputs = model.inputs(steps.values[rows] * np.exp(self.errors[rows]), self.parameters(model))
        return decoded(model, self.network(days), inputs), inputs

    def trajectory(self, problem: Problem) -> Trajectory:
        model, (y, inputs) = problem.model, self.variables(problem, problem.grid)
        points = model.encode(y, np.tile(self.parameters(model), (len(y), 1)))
        return Trajectory(points, self.errors[: len(y) - 1], model.integrator.outputs(y, inputs)[1:])

    def resimulate(self, problem: Problem) -> Array:
        """(grid − 1, outputs), from the network's own first state, parameters and feed errors."""
        (y, inputs), solver = self.variables(problem, problem.grid), problem.model.integrator
        path = solver.integrate(y[:1], inputs[None, 1:], np.diff(problem.grid), get_rtol("simulation"))[0]
        return solver.outputs(path, inputs[1:])


class InitialGuess(NamedTuple):
    """Where training begins: on the solution from a first `point` or, as far as it reaches, on an `earlier` piece."""

    point: Array
    errors: Array | None = None
    earlier: WindowFit | None = None


class TrainingOptions(NamedTuple):
    """Training ends after `steps`, or when one gains less than `settled`."""

    steps: int
    settled: float
    seed: int
    device: str


def train_window(
    problem: Problem, mesh: Mesh, outset: InitialGuess, effort: TrainingOptions, advance: Callable[[float], None]
) -> WindowFit:
    """Raises `SolverError` if training does not settle.

    The loss takes its weights from the course where training begins. If it ends far from there, it is weighed anew.
    """
    piece = _descended(problem, mesh, outset, effort, advance)
    if np.abs(piece.network(mesh.edges) - piece.reference(mesh.edges)).max() < _FAR:
        return piece
    again = _descended(
        problem, mesh, InitialGuess(piece.trajectory(problem).points[0], piece.errors, piece), effort, advance
    )
    return replace(again, reference=piece.reference, history=np.vstack([piece.history, again.history]))


def _descended(
    problem: Problem, mesh: Mesh, outset: InitialGuess, effort: TrainingOptions, advance: Callable[[float], None]
) -> WindowFit:
    """The loss is never above that at the outset."""
    model, layout, earlier = problem.model, PhysicsGrid(problem, mesh), outset.earlier
    errors = np.zeros(problem.steps.values.shape) if outset.errors is None else outset.errors
    deviates, theta = layout.deviates(errors), outset.point[len(model.dae.states) :]
    exact, inputs = _solution(layout, outset.point, deviates)

    nodes = torch.tensor(layout.nodes, device=effort.device)
    span = Span.of(_hidden_layer(mesh, len(predicted(model.dae)), earlier, effort.seed), nodes)
    z = encoded(model, _floored(model, exact), inputs)
    course = Unknowns(span.nearest(nodes.new_tensor(z)), nodes.new_tensor(theta), nodes.new_tensor(deviates))
    loss, first = Loss(layout, course, exact, inputs), course
    if earlier:
        known = layout.nodes <= earlier.end
        away = earlier.network(layout.nodes[known]) - z[known]
        first = course._replace(
            z=span.nearest(nodes.new_tensor(z + np.pad(away, ((0, (~known).sum()), (0, 0)), "edge")))
        )
    start = Trained(span, first, loss.residuals(first), earlier.step_length if earlier else 1.0)
    history = [[*start.residuals.terms().values()]]

    def note(step: Trained) -> None:
        history.append([*step.residuals.terms().values()])
        advance(1 - 0.8 ** len(history))

    best, settled = train(loss, start, course.z, effort.steps, effort.settled, note)
    if not (settled and best.residuals.total < np.inf):
        raise SolverError(
            f"{problem.source}: training did not settle in {len(history) - 1} steps, in the window that ends at "
            f"{problem.to_times(problem.grid[-1:])[0]}.\nCheck the units of feeds and sensors, or allow more steps."
        )
    z, theta, deviates = best.unknowns
    z = z * (course.z.abs().amax(0) > 1e-12)  # what no feed brings and nothing makes, such as S_cat, stays nothing
    networks, end = (best.span.giving(z), span.giving(course.z)), float(problem.grid[-1])
    learned = theta.cpu().numpy(), layout.errors(deviates.cpu().numpy())
    return WindowFit(problem.start, end, end, problem.prior, *networks, *learned, best.reach, np.array(history))


def _solution(layout: PhysicsGrid, point: Array, deviates: Array) -> tuple[Array, Array]:
    """The DAE's variables and inputs at the nodes."""
    model, flows = layout.problem.model, (layout.flows * np.exp(layout.error_std * deviates)).sum(axis=2)
    y, parameters = model.decode(point[None], flows[:1])
    inputs = model.inputs(np.vstack([flows[:1], flows]), parameters)
    path = model.integrator.integrate(y, inputs[None, 1:], np.diff(layout.nodes), get_rtol("simulation"))[0]
    if not np.isfinite(path).all():
        raise SolverError(f"{layout.problem.source}: the prior's digester cannot be simulated under this feed")
    return np.vstack([y, path]), inputs


def _floored(model: Model, y: Array) -> Array:
    least = _FLOOR * y.max(axis=0)
    return np.where(
        [name in model.dae.positive for name in model.dae.variables] & (y.min(axis=0) < least), y + least, y
    )


def _hidden_layer(mesh: Mesh, outputs: int, earlier: WindowFit | None, seed: int) -> TimeNetwork:
    """New units, but for the earlier ones that still lie within the window."""
    new = TimeNetwork.over(mesh, outputs, seed)
    if earlier is None:
        return new
    old = earlier.network
    kept = (old.centres > new.centres[0] - new.widths[0] / 3) & (old.centres + old.widths / 3 < earlier.end)
    added = new.centres - new.widths / 3 > old.centres[kept].max(initial=-np.inf)
    centres, widths = np.append(old.centres[kept], new.centres[added]), np.append(old.widths[kept], new.widths[added])
    return replace(new, centres=centres, widths=widths, weights=np.zeros((len(centres), outputs)))
