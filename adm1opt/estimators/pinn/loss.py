"""A window's loss in torch: its data, physics and prior terms, and their derivatives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from adm1opt.arrays import Array, Float
from adm1opt.dae.backends import torch_ops
from adm1opt.dae.equations import Scalar, Values
from adm1opt.estimators.pinn.network import list_network_outputs, to_variables
from adm1opt.inference.gaussian import lower_solve
from adm1opt.inference.layout import undo_log
from adm1opt.inference.mesh import InputErrors, Mesh
from adm1opt.inference.model import Parameters
from adm1opt.inference.observation import interpolate_rows, observation_matrix
from adm1opt.inference.problem import Problem
from adm1opt.integrate.integrator import Inputs, Variables

Deviates = Float[Array, "controls groups"]  # The controls' errors, in standard deviations.
Tolerances = Float[Array, "intervals equations"]

# A network cannot follow every bend, so the equations' residuals count linearly beyond this many standard deviations
# (Huber 1964, Ann. Math. Stat. 35).
HUBER = 3.0
_INTERVALS_PER_ELEMENT = 3  # There are this many physics residuals for each hidden unit.
_TURNOVER_SHARE = 1e-3  # A balance may be off by this share of its state's own turnover.
_MIN_NOISE = 1e-3  # The least random walk that a balance is allowed, as a share of its state after one day.
_ALGEBRAIC_SHARE = 1e-4  # An algebraic equation may be off by what this share of its variables would cause.
_SLACK = 2e-3  # The first state may miss its prior by this share.
_KNOWN_SLACK = 1e-6  # So may a parameter that is known exactly, since the loss needs a finite weight for it.


@dataclass(frozen=True, eq=False)
class PhysicsGrid:
    """The nodes at which a window's equations are held, and how its controls and readings fall on them.

    Attributes:
        drift: how far each parameter has moved since the window's start, as a point has it. It is not trained.
    """

    problem: Problem
    mesh: Mesh
    drift: Float[Array, "grid parameters"]

    @cached_property
    def node_drift(self) -> Float[Array, "nodes parameters"]:
        """The drift at each node."""
        return interpolate_rows(self.nodes, self.problem.grid, self.drift)

    @cached_property
    def nodes(self) -> Float[Array, "nodes"]:
        """The days of the nodes, which divide each element evenly."""
        places = np.arange(len(self.mesh) * _INTERVALS_PER_ELEMENT + 1) / _INTERVALS_PER_ELEMENT
        return np.interp(places, np.arange(len(self.mesh) + 1), self.mesh.edges)

    @cached_property
    def error_std(self) -> Float[Array, "controls groups"]:
        """The standard deviation of each group's logarithmic error."""
        return np.reshape([errors.std for errors in self._errors], (-1, len(self.mesh) + 1))

    @cached_property
    def control_parts(self) -> Float[Array, "intervals controls groups"]:
        """What each group of reported values adds to a control's mean over an interval."""
        steps = self.problem.steps
        groups = np.reshape([errors.group for errors in self._errors], steps.values.T.shape).T
        parts = steps.values[..., None] * (groups[..., None] == np.arange(len(self.mesh) + 1))
        means = replace(steps, values=parts.reshape(len(parts), -1)).average(self.nodes[:-1], self.nodes[1:])
        return means.reshape(len(means), *parts.shape[1:])

    @cached_property
    def weights(self) -> sparse.coo_array:
        """The observation matrix of the readings."""
        return observation_matrix(self.nodes, self.problem.used.start, self.problem.used.end)

    def to_deviates(self, errors: Float[Array, "steps controls"]) -> Deviates:
        """Return each group's error, from each step's logarithmic error."""
        deviates = [control.to_deviates(column) for control, column in zip(self._errors, errors.T, strict=True)]
        return np.reshape(deviates, self.error_std.shape)

    def to_errors(self, deviates: Deviates) -> Float[Array, "steps controls"]:
        """Return each step's logarithmic error, from each group's."""
        errors = [control.to_errors(row) for control, row in zip(self._errors, deviates, strict=True)]
        return np.reshape(errors, self.problem.steps.values.T.shape).T

    @cached_property
    def _errors(self) -> list[InputErrors]:
        steps = self.problem.steps
        return [InputErrors.from_schedule(steps, j, self.mesh, std) for j, std in enumerate(steps.rel_std[0])]


class Unknowns(NamedTuple):
    """What training changes: the network's outputs, the parameters as a point has them, and the controls' errors."""

    z: Float[Tensor, "nodes outputs"]
    theta: Float[Tensor, "parameters"]
    deviates: Float[Tensor, "controls groups"]


class Residuals(NamedTuple):
    """The residuals of the loss, in standard deviations. Those of the prior end with the controls' deviates."""

    data: Float[Tensor, "readings"]
    physics: Float[Tensor, "intervals equations"]
    prior: Float[Tensor, "point+deviates"]

    @property
    def terms(self) -> list[float]:
        """The data, physics and prior terms of the negative log posterior."""
        physics = torch.nn.functional.huber_loss(self.physics, 0 * self.physics, reduction="sum", delta=HUBER)
        return [float(self.data @ self.data / 2), float(physics), float(self.prior @ self.prior / 2)]

    @property
    def total(self) -> float:
        """The loss. It is infinite where it cannot be worked out."""
        total = sum(self.terms)
        return total if np.isfinite(total) else np.inf


class Jacobians(NamedTuple):
    """Derivatives by the outputs at one node, then by the parameters, and then by the deviates.

    Attributes:
        physics: of each interval's residuals, by its first node and by its last.
        predicted: of what each sensor would read at each node.
        prior: of the prior's residuals, by the first node.
    """

    physics: Float[Tensor, "intervals 2 equations unknowns"]
    predicted: Float[Tensor, "nodes sensors unknowns"]
    prior: Float[Tensor, "point unknowns"]


class Loss:
    """The loss of one window.

    The balances hold in integral form between nodes, which takes a feed's jumps and pulses as they are. Each is weighed
    by its state's random walk and own turnover. Algebraic equations that have no closed form hold at the nodes.

    Even the `reference`, a true solution as well as the network can give it, misses the equations a little. That defect
    is subtracted, or training would shrink the states to shrink it. It also adds to the tolerance, since other
    solutions have other defects.

    Args:
        y, inputs: the DAE's variables and inputs at the nodes, of the solution that the reference stands for.
    """

    def __init__(self, grid: PhysicsGrid, reference: Unknowns, y: Variables, inputs: Inputs) -> None:
        problem = grid.problem
        used = problem.used
        self.grid = grid
        self.model = model = problem.model
        self._device = reference.z.device
        self._ops = torch_ops()
        self._algebraics = () if model.explicit else tuple(model.dae.algebraics)
        self._equations = len(model.dae.states) + len(self._algebraics)
        self._parts, self._std, self._days = map(
            self.to_tensor, (grid.control_parts, grid.error_std, np.diff(grid.nodes))
        )
        self._ends = torch.arange(len(grid.nodes), device=self._device).repeat_interleave(2)[1:-1]
        self._first_controls = problem.steps.values[0]

        self._drift = self.to_tensor(grid.node_drift)
        parameters = undo_log(
            reference.theta.cpu().numpy() + grid.node_drift, model.logarithmic[model.layout.parameters]
        )
        predicted = grid.weights @ model.read(model.integrator.outputs(y, inputs), parameters)
        noise = problem.reading_std(used, predicted[np.arange(len(used)), used.sensor])
        self.sensor = torch.as_tensor(used.sensor, device=self._device)
        self.weights = self.to_tensor(grid.weights.toarray() / noise[:, None])
        self._values = self.to_tensor(used.value / noise)

        self._defect = self._evaluate_ends(self._gather(reference))[:, :, : self._equations].sum(1)
        self._tolerance = self.to_tensor(self._find_tolerances(y[1:], inputs[1:], parameters[1:]))

        # Training moves a parameter's whole course at once, so it is given half of the window's drift at the start.
        states = model.layout.states
        slack = _SLACK * np.where(model.logarithmic[states], 1, model.integrator.floors[states])
        slack = np.append(slack, problem.noise.process_std[model.layout.parameters] * np.sqrt(np.ptp(grid.nodes) / 2))
        sizes = np.where(model.logarithmic | (problem.prior.mean == 0), 1, np.abs(problem.prior.mean))
        slack = np.where((slack == 0) & (problem.prior.variance == 0), _KNOWN_SLACK * sizes, slack)
        missed = self._get_point(reference.z[0], reference.theta).cpu().numpy() - model.encode(y[:1], parameters[:1])[0]
        prior = (problem.held or problem.prior).add_noise(np.abs(missed) + slack)
        self._mean = self.to_tensor(prior.mean)
        self._whitening = self.to_tensor(lower_solve(prior.factor, np.eye(len(slack))))

    def to_tensor(self, array: Float[Array, "..."]) -> Float[Tensor, "..."]:
        """Return an array on the loss's device."""
        return torch.as_tensor(np.ascontiguousarray(array), dtype=torch.float64, device=self._device)

    def evaluate(self, at: Unknowns) -> Residuals:
        """Return the residuals."""
        ends = self._evaluate_ends(self._gather(at))
        predicted = (self.weights @ _to_nodes(ends[:, :, self._equations :])).gather(1, self.sensor[:, None])[:, 0]
        physics = (ends[:, :, : self._equations].sum(1) - self._defect) / self._tolerance
        prior = self._whitening @ (self._get_point(at.z[0], at.theta) - self._mean)
        return Residuals(predicted - self._values, physics, torch.cat([prior, at.deviates.flatten()]))

    def differentiate(self, at: Unknowns) -> Jacobians:
        """Return the derivatives. A node's equations depend on that node alone, so each takes one backward pass."""
        arguments = self._gather(at).requires_grad_()
        ends = self._evaluate_ends(arguments)
        seeds = torch.eye(ends.shape[2], dtype=ends.dtype, device=self._device)[:, None, None].expand(-1, *ends.shape)
        slopes = torch.autograd.grad(ends, arguments, seeds, is_grads_batched=True)[0].permute(1, 2, 0, 3)
        by_others, by_control = slopes.tensor_split([slopes.shape[-1] - len(self._std)], dim=-1)
        by_deviate = by_control[..., None] * (self._scale_parts(at) * self._std)[:, None, None]
        slopes = torch.cat([by_others, by_deviate.flatten(-2)], dim=-1)
        first = torch.cat([at.z[0], at.theta])
        prior = torch.autograd.functional.jacobian(
            lambda x: self._get_point(*x.tensor_split([at.z.shape[1]])), first, vectorize=True
        )
        return Jacobians(
            slopes[:, :, : self._equations] / self._tolerance[:, None, :, None],
            _to_nodes(slopes[:, :, self._equations :]),
            torch.nn.functional.pad(self._whitening @ prior, (0, at.deviates.numel())),
        )

    def _scale_parts(self, at: Unknowns) -> Float[Tensor, "intervals controls groups"]:
        return self._parts * torch.exp(self._std * at.deviates)

    def _gather(self, at: Unknowns) -> Float[Tensor, "intervals 2 arguments"]:
        """Return the outputs, the parameters and the controls at both ends of each interval."""
        z = at.z[self._ends].unflatten(0, (-1, 2))
        controls = self._scale_parts(at).sum(2)[:, None].expand(-1, 2, -1)
        return torch.cat([z, at.theta + self._drift[self._ends].unflatten(0, (-1, 2)), controls], dim=2)

    def _evaluate_ends(self, arguments: Float[Tensor, "intervals 2 arguments"]) -> Float[Tensor, "intervals 2 _"]:
        """Return each end's part of an interval's equations, and then what each sensor would read there.

        The balances use the trapezoid rule. The algebraic equations count at the later end.
        """
        v, inputs, parameters = self._name_columns(arguments.unbind(-1))
        rates, residuals, outputs = self.model.dae.equations({**inputs, **v}, self._ops)
        sign = arguments.new_tensor([-1.0, 1.0])
        columns = [sign * v[name] - self._days[:, None] / 2 * rates[name] for name in self.model.dae.states]
        columns += [(sign > 0) * residuals[name] for name in self._algebraics]
        zeros = arguments.new_zeros(arguments.shape[:2])  # An output may be a constant.
        columns += [zeros + sensor.read(outputs, parameters) for sensor in self.model.instruments]
        return torch.stack(columns, dim=2)

    def _get_point(self, z: Float[Tensor, "outputs"], theta: Float[Tensor, "parameters"]) -> Float[Tensor, "point"]:
        dae = self.model.dae
        v = self._name_columns((*z.unbind(), *theta.unbind(), *self._first_controls.tolist()))[0]
        return torch.cat([torch.stack([v[n].log() if n in dae.positive else v[n] for n in dae.coordinates]), theta])

    def _name_columns(self, columns: tuple[Scalar, ...]) -> tuple[Values, Values, Values]:
        """Return the DAE's variables, its inputs and the parameters, from the columns that `_gather` gives."""
        rest = iter(columns)
        z = {name: next(rest) for name in list_network_outputs(self.model)}
        parameters = {p.name: next(rest).exp() if p.positive else next(rest) for p in self.model.parameters}
        inputs = self.model.bind(dict(zip(self.model.controls, rest, strict=True)), parameters)
        return to_variables(self.model, z, inputs, self._ops), inputs, parameters

    def _find_tolerances(self, y: Variables, inputs: Inputs, parameters: Parameters) -> Tolerances:
        """Return the standard deviation of each equation's residual, from the solution at each interval's end."""
        model = self.model
        states = model.layout.states
        days = np.diff(self.grid.nodes)[:, None]
        floors = model.integrator.floors
        jacobian = np.abs(model.integrator.rhs_jacobian(y, inputs))
        turnover = np.diagonal(jacobian, axis1=1, axis2=2)[:, states] * np.abs(y[:, states])

        # A state that has a stand-in follows the random walks of the point.
        noise = dict(zip(model.point_names, model.process_noise_std, strict=True))
        variances = np.tile([noise.get(name, 0.0) ** 2 for name in model.dae.states], (len(y), 1))
        for (state, entry), gain in model.state_gains(
            y, np.tile(self._first_controls, (len(y), 1)), parameters
        ).items():
            variances[:, model.dae.states.index(state)] += (gain * noise.get(entry, 0.0)) ** 2
        positive = model.positive_variables[states]
        level = (np.abs(y) + 1e-3 * floors)[:, states]
        walk = np.maximum(
            np.sqrt(variances) * np.where(positive, level, 1), _MIN_NOISE * (level + ~positive * floors[states])
        )

        algebraic = slice(states.stop, self._equations)
        sizes = np.einsum("nij,nj->ni", jacobian[:, algebraic, algebraic], (np.abs(y) + floors)[:, algebraic])
        variances = np.hstack(
            [walk**2 * days + (_TURNOVER_SHARE * turnover * days) ** 2, (_ALGEBRAIC_SHARE * sizes) ** 2]
        )
        defects = np.pad(self._defect.cpu().numpy() ** 2, ((1, 1), (0, 0)), "edge")
        return np.sqrt(variances + defects[:-2] + defects[1:-1] + defects[2:])


def _to_nodes(ends: Float[Tensor, "intervals 2 ..."]) -> Float[Tensor, "nodes ..."]:
    return torch.cat([ends[:1, 0], ends[:, 1]])
