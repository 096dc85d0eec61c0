"""Gauss–Newton training of a window's network, together with the parameters and the feeds' errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from adm1opt.estimators.pinn.loss import HUBER, Loss, Residuals, Unknowns
from adm1opt.estimators.pinn.network import TimeNetwork

BOUND = 10.0  # on the logarithm of any state over the prior's course
_CLIP = 1.0  # on any output's change in one step
_RIDGE = 1e-6  # of the hidden layer's largest singular value; directions below it would need huge weights
_HIDDEN_STEP = 0.02  # the usual change in a unit's centre or width in one step, as a share of its width
_CORRECTIONS = 3
_CREEP = 0.005  # of the physics term: the units can gain that much for ever, and change nothing by it
_STUCK = 0.03  # of the loss: training that stops where a full step promises more than this has not settled
_SHORTEST = 0.01


@dataclass(frozen=True)
class Span:
    """What a hidden layer can give at the nodes: an orthonormal `basis`, and the last layer for each column of it."""

    network: TimeNetwork
    basis: Tensor
    layers: Tensor

    @classmethod
    def of(cls, network: TimeNetwork, nodes: Tensor) -> Self:
        centres, widths = nodes.new_tensor(network.centres), nodes.new_tensor(network.widths)
        hidden = torch.nn.functional.pad(torch.tanh((nodes[:, None] - centres) / widths), (0, 1), value=1.0)
        left, sizes, right = torch.linalg.svd(hidden, full_matrices=False)
        kept = sizes > _RIDGE * sizes[0]
        return cls(network, left[:, kept], right[kept].T / sizes[kept])

    def nearest(self, z: Tensor) -> Tensor:
        return self.basis @ (self.basis.T @ z)

    def giving(self, z: Tensor) -> TimeNetwork:
        """The network whose outputs are nearest to `z`."""
        last = (self.layers @ (self.basis.T @ z)).cpu().numpy()
        return replace(self.network, weights=last[:-1], bias=last[-1])

    def reshaping(self, z: Tensor, nodes: Tensor) -> Tensor:
        """(nodes, outputs, 2·units): what moving or widening a unit adds to `z` that the last layer could not."""
        x = (nodes[:, None] - nodes.new_tensor(self.network.centres)) / nodes.new_tensor(self.network.widths)
        slope = -_HIDDEN_STEP * (1 - torch.tanh(x) ** 2)
        changes = torch.cat([slope, slope * x], dim=1)
        weights = (self.layers @ (self.basis.T @ z))[:-1].T.repeat(1, 2)
        return (changes - self.nearest(changes))[:, None] * weights

    def reshaped(self, step: Tensor, nodes: Tensor) -> Self:
        (moves, widenings), old = _HIDDEN_STEP * step.cpu().numpy().reshape(2, -1), self.network
        centres, widths = old.centres + moves * old.widths, old.widths * np.exp(widenings)
        return self.of(replace(old, centres=centres, widths=widths), nodes)


class Trained(NamedTuple):
    """Where training stands. `reach`, the share of a full step to try next, is all that the optimiser remembers."""

    span: Span
    unknowns: Unknowns
    residuals: Residuals
    reach: float


class _Normal:
    """The linearised loss. Its unknowns are the last layer in the span's basis, then a border of all the others."""

    def __init__(self, loss: Loss, at: Trained, nodes: Tensor) -> None:
        self._loss, self._at, self._nodes = loss, at, nodes
        slopes, basis, outputs = loss.slopes(at.unknowns), at.span.basis, at.unknowns.z.shape[1]
        self._hidden = hidden = at.span.reshaping(at.unknowns.z, nodes)
        self._data_weight, self._physics_weight = (1 / (r.abs() / HUBER).clamp(min=1) for r in at.residuals[:2])

        def dense(own: Tensor, rows: slice) -> Tensor:
            by_z = own[..., :outputs]
            by_last_layer = (basis[rows, None, :, None] * by_z[:, :, None]).flatten(2)
            return torch.cat([by_last_layer, own[..., outputs:], by_z @ hidden[rows]], dim=2)

        self._shown, self._prior = dense(slopes.shown, slice(None)), dense(slopes.prior[None], slice(1))[0]
        self._ends, self._by_z = _pairs(basis), slopes.physics[..., :outputs]
        self._border = torch.cat([slopes.physics[..., outputs:], self._by_z @ _pairs(hidden)], dim=3).sum(1)
        self._sizes = [basis.shape[1] * outputs, len(at.unknowns.theta), at.unknowns.deviates.numel(), hidden.shape[2]]
        matrix = self._matrix()
        self._scale = matrix.diagonal().rsqrt()
        matrix = matrix * self._scale * self._scale[:, None]
        matrix.diagonal().add_(1e-13)
        self._factor, failed = torch.linalg.cholesky_ex(matrix)
        self.failed = bool(failed)

    def gradient(self, r: Residuals, step: Tensor | None = None) -> Tensor:
        """Of the loss at residuals `r`, which were reached by `step`, by this linearisation."""
        physics, size, loss = r.physics * self._physics_weight, len(self._prior), self._loss
        own = torch.nn.functional.one_hot(loss.sensor, self._shown.shape[1])
        by_sensor = own * (r.data * self._data_weight)[:, None]
        total = (loss.weights.T @ by_sensor).flatten() @ self._shown.flatten(0, 1) + r.prior[:size] @ self._prior
        by_ends = (physics[:, None, None] @ self._by_z).flatten(0, 2)
        by_last_layer = (self._ends.flatten(0, 1).T @ by_ends).flatten()
        total += torch.cat([by_last_layer, physics.flatten() @ self._border.flatten(0, 1)])
        _, _, deviates, hidden = total.split(self._sizes)
        deviates += r.prior[size:]
        hidden += 0 if step is None else step[-len(hidden) :]
        return total

    def descent(self, gradient: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self._factor, (self._scale * gradient)[:, None], upper=False)
        return -self._scale * torch.linalg.solve_triangular(self._factor.T, half, upper=True)[:, 0]

    def change(self, step: Tensor) -> Tensor:
        """In z, to first order."""
        last, _, _, hidden = step.split(self._sizes)
        return self._at.span.basis @ last.view(self._ends.shape[2], -1) + self._hidden @ hidden

    def after(self, step: Tensor, reach: float) -> Trained:
        (_, theta, deviates, hidden), old = step.split(self._sizes), self._at.unknowns
        span = self._at.span.reshaped(hidden, self._nodes)
        z = span.nearest(old.z + self.change(step))
        new = Unknowns(z, old.theta + theta, old.deviates + deviates.view_as(old.deviates))
        return Trained(span, new, self._loss.residuals(new), reach)

    def _matrix(self) -> Tensor:
        """JᵀJ. The physics rows are Kronecker products, which makes their part ten times cheaper than it looks."""
        loss, size, (intervals, _, units) = self._loss, self._sizes[0], self._ends.shape
        matrix = self._prior.T @ self._prior
        for j, shown in enumerate(self._shown.unbind(1)):
            own = loss.weights[loss.sensor == j] * self._data_weight[loss.sensor == j, None].sqrt()
            rows = torch.linalg.qr(own, mode="r").R @ shown
            matrix.addmm_(rows.T, rows)
        weighed, border = self._by_z * self._physics_weight[:, None, :, None], self._border.flatten(0, 1)
        outer = (self._ends[:, :, None, :, None] * self._ends[:, None, :, None, :]).reshape(4 * intervals, -1)
        core = outer.T @ (weighed.mT[:, :, None] @ self._by_z[:, None]).reshape(4 * intervals, -1)
        outputs = size // units
        matrix[:size, :size] += core.view(units, units, outputs, outputs).permute(0, 2, 1, 3).reshape(size, size)
        mixed = (weighed.mT @ self._border[:, None]).reshape(2 * intervals, -1)
        cross = (self._ends.flatten(0, 1).T @ mixed).view(size, -1)
        matrix[:size, size:] += cross
        matrix[size:, :size] += cross.T
        matrix[size:, size:] += (border * self._physics_weight.reshape(-1, 1)).T @ border
        matrix.diagonal()[size + self._sizes[1] :] += 1
        return matrix


def train(
    loss: Loss, start: Trained, course: Tensor, iterations: int, settled: float, note: Callable[[Trained], None]
) -> tuple[Trained, bool]:
    """The best weights met, and whether they have `settled` to that gain a step. Each step taken goes to `note`.

    The physics term is a narrow, curved valley, and a straight step leaves it. So each is bent back by a few more
    solves with the same factor.
    """
    best, nodes = start, loss.tensor(loss.layout.nodes)
    for _ in range(iterations):
        if (normal := _Normal(loss, best, nodes)).failed:
            return best, False
        slope = normal.gradient(best.residuals)
        full = normal.descent(slope)
        before, reach = best, min(best.reach, _CLIP / max(float(normal.change(full).abs().max()), 1e-9))
        promised, whole = float(-slope @ full) / 2, reach == 1
        while best is before and promised > settled and reach > _SHORTEST * min(before.reach, 1):
            step, last = reach * full, np.inf
            for _ in range(_CORRECTIONS + 1):
                tried = normal.after(step, min(2 * reach, 1.0))
                if (total := tried.residuals.total) > last - settled or (tried.unknowns.z - course).abs().max() > BOUND:
                    break
                best, last = tried if total < best.residuals.total else best, total
                step = step + normal.descent(normal.gradient(tried.residuals, step) - (1 - reach) * slope)
            reach /= 3
        if best is not before:
            note(best)
        gain = before.residuals.total - best.residuals.total
        if whole and abs(promised - gain) < settled / 2:  # the loss is as quadratic as it looked, so this is its bottom
            return best, True
        near = promised < 10 * settled + _STUCK * best.residuals.total
        if best is before or (near and gain < settled + _CREEP * best.residuals.terms()["physics"]):
            return best, near
    return best, False


def _pairs(at_nodes: Tensor) -> Tensor:
    """(intervals, 2, ...): at each interval's ends."""
    return torch.stack([at_nodes[:-1], at_nodes[1:]], dim=1)
