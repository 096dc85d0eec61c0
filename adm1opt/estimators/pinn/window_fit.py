"""One window of a record: training its network, and what that network then says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from adm1opt.arrays import Array, Float, Int
from adm1opt.errors import SolverError
from adm1opt.estimators.pinn.loss import Deviates, Loss, PhysicsGrid, Unknowns
from adm1opt.estimators.pinn.network import TimeNetwork, decode_outputs, encode_variables, list_network_outputs
from adm1opt.estimators.pinn.training import HiddenBasis, TrainingState, find_units, train
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.layout import Trajectory, undo_log
from adm1opt.inference.mesh import Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.integrate.integrator import Inputs, Variables, get_rtol

_REWEIGHT_DISTANCE = 0.4  # If an output ends further than this from the reference, the loss is weighed anew.
# The reference of a positive state stays above this share of its peak. A logarithm that climbs from a mere trace has a
# knee that is too sharp for the network.
_FLOOR = 3e-3


@dataclass(frozen=True)
class WindowFit:
    """A network that was trained on the days from `start` to `end`.

    Attributes:
        until: the day up to which it gives the estimate. A sliding window takes over from there.
        prior: the belief about the point at `start`, from the readings before it.
        network: the trained network.
        reference: the network that training began from.
        theta: the parameters at the start, as a point has them.
        errors: the controls' logarithmic errors in each step.
        step_length: the optimiser's state.
        history: the data, physics and prior terms of the loss after each step of training.
        drift: how far each parameter has moved from there, at each time of the window's grid. None stands for zeros.
    """

    start: float
    end: float
    until: float
    prior: Gaussian
    network: TimeNetwork
    reference: TimeNetwork
    theta: Float[Array, "parameters"]
    errors: Float[Array, "steps controls"]
    step_length: float
    history: Float[Array, "iterations 3"]
    drift: Float[Array, "grid parameters"] | None = None

    def get_parameters(self, model: Model, places: Int[Array, "rows"]) -> Float[Array, "rows parameters"]:
        """Return the parameters in their own units, at some positions of the window's grid."""
        drift = np.zeros((len(places), 1)) if self.drift is None else self.drift[places.clip(max=len(self.drift) - 1)]
        return undo_log(self.theta + drift, model.logarithmic[model.layout.parameters])

    def evaluate(self, problem: Problem, days: Float[Array, "rows"]) -> tuple[Variables, Inputs]:
        """Return the DAE's variables and inputs on some days. `problem` is that of this window."""
        places = np.searchsorted(problem.grid, days)
        rows = (places - 1).clip(0, len(self.errors) - 1)
        controls = problem.steps.values[rows] * np.exp(self.errors[rows])
        inputs = problem.model.inputs(controls, self.get_parameters(problem.model, places))
        return decode_outputs(problem.model, self.network(days), inputs), inputs

    def get_trajectory(self, problem: Problem) -> Trajectory:
        """Return the network's trajectory on the grid of this window's problem."""
        model = problem.model
        y, inputs = self.evaluate(problem, problem.grid)
        points = model.encode(y, self.get_parameters(model, np.arange(len(y))))
        return Trajectory(points, self.errors[: len(y) - 1], model.integrator.outputs(y, inputs)[1:])

    def resimulate(self, problem: Problem) -> Float[Array, "steps outputs"]:
        """Integrate the DAE from the network's own first state, parameters and controls."""
        integrator = problem.model.integrator
        y, inputs = self.evaluate(problem, problem.grid)
        first = integrator.solve_algebraic(y[:1], inputs[:1])
        path = integrator.integrate(first, inputs[None, 1:], np.diff(problem.grid), get_rtol("simulation"))[0]
        return integrator.outputs(path, inputs[1:])


class InitialGuess(NamedTuple):
    """Where training begins: on the solution from a first `point` or, as far as it reaches, on an `earlier` fit.

    `errors` and `drift` are as in a `WindowFit`.
    """

    point: Float[Array, "point"]
    errors: Float[Array, "steps controls"]
    drift: Float[Array, "grid parameters"]
    earlier: WindowFit | None = None


class TrainingOptions(NamedTuple):
    """Training ends after `max_steps`, or when a step gains less than `min_gain` in log density."""

    max_steps: int
    min_gain: float
    seed: int
    device: str


def train_window(
    problem: Problem, mesh: Mesh, guess: InitialGuess, options: TrainingOptions, advance: Callable[[float], None]
) -> WindowFit:
    """Train a network with a hidden unit at each edge of a mesh.

    The loss takes its weights from the reference. If training ends far from there, it is repeated from where it ended.

    Raises:
        SolverError: if training does not converge.
    """
    fit = _train_once(problem, mesh, guess, options, advance)
    reference = fit.reference(mesh.edges)
    units = find_units(torch.tensor(reference), _mark_logarithms(problem.model)).numpy()
    if np.abs((fit.network(mesh.edges) - reference) / units).max() < _REWEIGHT_DISTANCE:
        return fit
    guess = InitialGuess(fit.get_trajectory(problem).points[0], fit.errors, guess.drift, fit)
    again = _train_once(problem, mesh, guess, options, advance)
    return replace(again, reference=fit.reference, history=np.vstack([fit.history, again.history]))


def _train_once(
    problem: Problem, mesh: Mesh, guess: InitialGuess, options: TrainingOptions, advance: Callable[[float], None]
) -> WindowFit:
    model = problem.model
    earlier = guess.earlier
    grid = PhysicsGrid(problem, mesh, guess.drift)
    deviates = grid.to_deviates(guess.errors)
    y, inputs = _simulate(grid, guess.point, deviates)
    floor = _FLOOR * y.max(axis=0)
    z = encode_variables(model, np.where(model.positive_variables & (y.min(axis=0) < floor), y + floor, y), inputs)

    nodes = torch.tensor(grid.nodes, device=options.device)
    hidden = HiddenBasis.from_network(_place_units(mesh, z.shape[1], earlier, options.seed), nodes)
    others = nodes.new_tensor(guess.point[model.layout.parameters]), nodes.new_tensor(deviates)
    first = reference = Unknowns(hidden.project(nodes.new_tensor(z)), *others)
    loss = Loss(grid, reference, y, inputs)
    if earlier:
        known = grid.nodes <= earlier.end
        away = np.pad(earlier.network(grid.nodes[known]) - z[known], ((0, (~known).sum()), (0, 0)), "edge")
        first = reference._replace(z=hidden.project(nodes.new_tensor(z + away)))
    start = TrainingState(hidden, first, loss.evaluate(first), earlier.step_length if earlier else 1.0)
    history = [start.residuals.terms]

    def record(state: TrainingState) -> None:
        history.append(state.residuals.terms)
        advance(1 - 0.8 ** len(history))

    units = find_units(reference.z, _mark_logarithms(model))
    best, converged = train(loss, start, reference.z, units, options.max_steps, options.min_gain, record)
    if not (converged and best.residuals.total < np.inf):
        raise SolverError(
            f"{problem.source}: training did not settle in {len(history) - 1} steps, in the window that ends at "
            f"{problem.to_times(problem.grid[-1:])[0]}.\nCheck the units of feeds and sensors, or allow more steps."
        )
    # A state that is known to start at zero, and that nothing brings or makes, stays exactly zero.
    variances = dict(zip(model.point_names, problem.prior.variance + model.process_noise_std**2, strict=True))
    uncertain = nodes.new_tensor([variances.get(name, 1.0) for name in list_network_outputs(model)]) > 1e-20
    network = best.hidden.fit_network(best.unknowns.z * (uncertain | (reference.z.abs().amax(0) > 1e-12)))
    end = float(problem.grid[-1])
    learned = best.unknowns.theta.cpu().numpy(), grid.to_errors(best.unknowns.deviates.cpu().numpy())
    networks = network, hidden.fit_network(reference.z)
    training = best.step_length, np.array(history)
    return WindowFit(problem.start, end, end, problem.prior, *networks, *learned, *training, guess.drift)


def _mark_logarithms(model: Model) -> list[bool]:
    return [name in model.dae.positive for name in list_network_outputs(model)]


def _simulate(grid: PhysicsGrid, point: Float[Array, "point"], deviates: Deviates) -> tuple[Variables, Inputs]:
    """Return the DAE's variables and inputs at the nodes, from a first point."""
    model = grid.problem.model
    controls = (grid.control_parts * np.exp(grid.error_std * deviates)).sum(axis=2)
    y, _ = model.decode(point[None], controls[:1])
    parameters = model.get_parameters(point + np.pad(grid.node_drift, ((0, 0), (model.layout.states.stop, 0))))
    inputs = model.inputs(np.vstack([controls[:1], controls]), parameters)
    path = model.integrator.integrate(y, inputs[None, 1:], np.diff(grid.nodes), get_rtol("simulation"))[0]
    if not np.isfinite(path).all():
        raise SolverError(f"{grid.problem.source}: the model cannot be simulated from its prior under this feed")
    return np.vstack([y, path]), inputs


def _place_units(mesh: Mesh, outputs: int, earlier: WindowFit | None, seed: int) -> TimeNetwork:
    """Return a network with new units, but for those of an earlier fit that still lie within the window."""
    new = TimeNetwork.from_mesh(mesh, outputs, seed)
    if earlier is None:
        return new
    old = earlier.network
    kept = (old.centres > new.centres[0] - new.widths[0] / 3) & (old.centres + old.widths / 3 < earlier.end)
    added = new.centres - new.widths / 3 > old.centres[kept].max(initial=-np.inf)
    centres = np.append(old.centres[kept], new.centres[added])
    widths = np.append(old.widths[kept], new.widths[added])
    return TimeNetwork(centres, widths, np.zeros((len(centres), outputs)), new.bias)
