"""A window's loss in torch: data, physics and prior terms, and their derivatives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adm1opt.arrays import Array
from adm1opt.dae.backends import torch_ops
from adm1opt.dae.equations import Scalar, Values
from adm1opt.estimators.pinn.network import PhysicsGrid, predicted, variables
from adm1opt.inference.gaussian import lower_solve

HUBER = 3.0
_OF_RATE = 1e-3  # the share of a state's own turnover by which its balance may be off
_LEAST_WALK = 1e-3  # relative, after one day
_SLACK = 2e-3  # relative, by which the first state may miss its prior


class Unknowns(NamedTuple):
    """The network's outputs at the nodes, the parameters as a point has them, and the feeds' deviates."""

    z: Tensor
    theta: Tensor
    deviates: Tensor


class Residuals(NamedTuple):
    """In standard deviations. `physics` is (intervals, states), and `prior` ends with the feeds' deviates."""

    data: Tensor
    physics: Tensor
    prior: Tensor

    def terms(self) -> dict[str, float]:
        """The negative log posterior by its parts."""
        data, physics = (torch.nn.functional.huber_loss(r, 0 * r, reduction="sum", delta=HUBER) for r in self[:2])
        return {"data": float(data), "physics": float(physics), "prior": float(self.prior @ self.prior / 2)}

    @property
    def total(self) -> float:
        total = sum(self.terms().values())
        return total if np.isfinite(total) else np.inf


@dataclass(frozen=True)
class Slopes:
    """The derivatives of `Residuals` by z at a node, then the parameters, then the deviates.

    Attributes:
        physics: (intervals, 2, states, ·), by the interval's first node and by its last.
        shown: (nodes, sensors, ·), of what each sensor would show.
        prior: (point, ·), by the first node.
    """

    physics: Tensor
    shown: Tensor
    prior: Tensor


class Loss:
    """The balances hold in integral form between nodes, which takes a feed's jumps and pulses as they are.

    Each is weighed by its state's random walk and own turnover. Even `course`, a true solution as the network can best
    give it, misses them a little. That defect is subtracted, or training would shrink the states to shrink it, and it
    adds to the tolerance, since other solutions have other defects.
    """

    def __init__(self, layout: PhysicsGrid, course: Unknowns, exact: Array, inputs: Array) -> None:
        """`exact` and `inputs` are the DAE's rows at the nodes, of the solution that `course` stands for."""
        problem, self.layout, self.model = layout.problem, layout, layout.problem.model
        self._device, self._ops, used = course.z.device, torch_ops(), problem.used
        self._flows, self._std, self._days = map(self.tensor, (layout.flows, layout.error_std, np.diff(layout.nodes)))
        self._ends = torch.arange(len(layout.nodes), device=self._device).repeat_interleave(2)[1:-1]
        self._first = problem.steps.values[0].tolist()
        self.sensor = torch.as_tensor(used.sensor, device=self._device)

        shown = self.model.read(self.model.integrator.outputs(exact, inputs), self._parameters(course, len(exact)))
        noise = self.model.reading_std(used, (layout.weights @ shown)[np.arange(len(used)), used.sensor])
        self.weights, self._values = (
            self.tensor(layout.weights.toarray() / noise[:, None]),
            self.tensor(used.value / noise),
        )

        self._defect = self._local(self._arguments(course))[:, :, : len(self.model.dae.states)].sum(1)
        walks = self._state_walks(exact[1:], self._parameters(course, len(exact) - 1))
        self._tolerance = self.tensor(self._tolerances(exact, inputs, walks, self._defect.cpu().numpy()))
        first = self.model.encode(exact[:1], self._parameters(course, 1))[0]
        slack = np.abs(self._point(course.z[0], course.theta).cpu().numpy() - first) + self._slack()
        prior = problem.prior.add_noise(slack)
        self._mean, self._whitening = (
            self.tensor(prior.mean),
            self.tensor(lower_solve(prior.factor, np.eye(len(slack)))),
        )

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array), dtype=torch.float64, device=self._device)

    def residuals(self, at: Unknowns) -> Residuals:
        local, states = self._local(self._arguments(at)), len(self.model.dae.states)
        shown = (self.weights @ _at_nodes(local[:, :, states:])).gather(1, self.sensor[:, None])[:, 0]
        prior = self._whitening @ (self._point(at.z[0], at.theta) - self._mean)
        physics = (local[:, :, :states].sum(1) - self._defect) / self._tolerance
        return Residuals(shown - self._values, physics, torch.cat([prior, at.deviates.flatten()]))

    def slopes(self, at: Unknowns) -> Slopes:
        """Each node's equations depend on that node alone, so one backward pass for each equation gives them all."""
        arguments, states, feeds = self._arguments(at).requires_grad_(), len(self.model.dae.states), len(self._std)
        local = self._local(arguments)
        each = torch.eye(local.shape[2], dtype=local.dtype, device=self._device)[:, None, None].expand(-1, *local.shape)
        own = torch.autograd.grad(local, arguments, each, is_grads_batched=True)[0].permute(1, 2, 0, 3)
        by_deviate = own[..., -feeds:, None] * (self._parts(at) * self._std)[:, None, None]
        own = torch.cat([own[..., :-feeds], by_deviate.flatten(-2)], dim=-1)
        prior = torch.cat(torch.autograd.functional.jacobian(self._point, (at.z[0], at.theta), vectorize=True), dim=1)
        prior = torch.nn.functional.pad(self._whitening @ prior, (0, at.deviates.numel()))
        return Slopes(own[:, :, :states] / self._tolerance[:, None, :, None], _at_nodes(own[:, :, states:]), prior)

    def _parts(self, at: Unknowns) -> Tensor:
        return self._flows * torch.exp(self._std * at.deviates)

    def _arguments(self, at: Unknowns) -> Tensor:
        """(intervals, 2, ·): z, the parameters and the flows at both ends of each interval."""
        z = at.z[self._ends].unflatten(0, (-1, 2))
        flows = self._parts(at).sum(2)[:, None].expand(-1, 2, -1)
        return torch.cat([z, at.theta.expand(len(z), 2, -1), flows], dim=2)

    def _local(self, arguments: Tensor) -> Tensor:
        """(intervals, 2, ·): each end's part of the trapezoid rule for every state, then what the sensors show."""
        dae, (v, inputs, parameters) = self.model.dae, self._named(arguments.unbind(-1))
        rates, _, outputs = dae.equations({**inputs, **v}, self._ops)
        x, f = (torch.stack([own[name] for name in dae.states], dim=2) for own in (v, rates))
        sign = torch.tensor([[-1.0], [1.0]], dtype=x.dtype, device=self._device)
        shown = torch.stack([sensor.read(outputs, parameters) for sensor in self.model.instruments], dim=2)
        return torch.cat([sign * x - self._days[:, None, None] / 2 * f, shown], dim=2)

    def _point(self, z: Tensor, theta: Tensor) -> Tensor:
        dae, v = self.model.dae, self._named((*z.unbind(), *theta.unbind(), *self._first))[0]
        return torch.cat([torch.stack([v[n].log() if n in dae.positive else v[n] for n in dae.coordinates]), theta])

    def _named(self, columns: tuple[Scalar, ...]) -> tuple[Values, Values, Values]:
        """The DAE's variables and inputs, and the parameters."""
        model, rest = self.model, iter(columns)
        z = {name: next(rest) for name in predicted(model.dae)}
        parameters = {p.name: next(rest).exp() if p.positive else next(rest) for p in model.parameters}
        inputs = model.bind(dict(zip(model.controls, rest, strict=True)), parameters)
        return variables(model.dae, z, inputs, self._ops), inputs, parameters

    def _parameters(self, at: Unknowns, rows: int) -> Array:
        point = np.append(np.zeros(len(self.model.dae.states)), at.theta.cpu().numpy())
        return np.tile(self.model.to_physical(point)[len(self.model.dae.states) :], (rows, 1))

    def _state_walks(self, y: Array, parameters: Array) -> Array:
        """Give each state's random walk at rows of variables. One with a stand-in follows the walks of the point."""
        model, states = self.model, self.model.dae.states
        diffusion = dict(zip(model.point_names, model.process_noise_std, strict=True))
        variances = np.tile([diffusion.get(name, 0.0) ** 2 for name in states], (len(y), 1))
        for (state, entry), gain in model.state_gains(y, np.tile(self._first, (len(y), 1)), parameters).items():
            variances[:, states.index(state)] += (gain * diffusion.get(entry, 0.0)) ** 2
        return np.sqrt(variances)

    def _tolerances(self, y: Array, inputs: Array, walks: Array, missed: Array) -> Array:
        model, days, size = self.model, np.diff(self.layout.nodes)[:, None], len(self.model.dae.states)
        y, inputs, floors = y[1:], inputs[1:], model.integrator.floors[:size]
        nudged = y[:, None] * (1 + 1e-4 * np.eye(size + 1, y.shape[1], -1))
        rates = model.integrator.rhs(np.concatenate(nudged), np.repeat(inputs, size + 1, axis=0))
        rates = rates.reshape(len(y), size + 1, -1)[..., :size]
        turnover = np.abs(np.diagonal(rates[:, 1:] - rates[:, :1], axis1=1, axis2=2)) / 1e-4

        positive = np.array([name in model.dae.positive for name in model.dae.states])
        level = np.abs(y[:, :size]) + 1e-3 * floors
        walk = np.maximum(walks * np.where(positive, level, 1), _LEAST_WALK * (level + ~positive * floors))
        padded = np.pad(missed**2, ((1, 1), (0, 0)), "edge")
        return np.sqrt(walk**2 * days + (_OF_RATE * turnover * days) ** 2 + padded[:-2] + padded[1:-1] + padded[2:])

    def _slack(self) -> Array:
        """The parameters are constant within a window, so they are given half of its drift at the start."""
        model, states, days = self.model, len(self.model.dae.states), np.ptp(self.layout.nodes)
        first = _SLACK * np.where(model.logarithmic[:states], 1, model.integrator.floors[:states])
        return np.append(first, model.process_noise_std[states:] * np.sqrt(days / 2))


def _at_nodes(ends: Tensor) -> Tensor:
    return torch.cat([ends[:1, 0], ends[:, 1]])
