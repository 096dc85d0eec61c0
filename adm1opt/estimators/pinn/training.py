"""Gauss–Newton training of a window's network, together with the parameters and the controls' errors.

The last layer is solved for in an orthonormal basis of the hidden layer, and the hidden units move only in directions
that it cannot reach, as in variable projection (Golub and Pereyra 1973, SIAM J. Numer. Anal. 10).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from adm1opt.arrays import Float
from adm1opt.estimators.pinn.loss import HUBER, Loss, Residuals, Unknowns
from adm1opt.estimators.pinn.network import TimeNetwork

NodeValues = Float[Tensor, "nodes outputs"]
Vector = Float[Tensor, "unknowns"]

# How far any output may get from the reference, and how far it may move in one step, in the units of `find_units`.
MAX_DISTANCE = 10.0
_MAX_CHANGE = 1.0
_RANK_CUTOFF = 1e-6  # Directions below this share of the hidden layer's largest singular value would need huge weights.
_HIDDEN_STEP = 0.02  # The usual change in a unit's centre or width in one step, as a share of its width.
_CORRECTIONS = 3
_CREEP = 0.005  # The units can gain this share of the physics term for ever, and change nothing by it.
_STUCK = 0.03  # Training has not converged if it stops where a full step promises more than this share of the loss.
_MIN_STEP_SHARE = 0.01  # The line search gives up at this share of the last step's length.


@dataclass(frozen=True)
class HiddenBasis:
    """What a hidden layer can give at some nodes: an orthonormal `basis`, and the last layer for each column of it."""

    network: TimeNetwork
    nodes: Float[Tensor, "nodes"]
    basis: Float[Tensor, "nodes rank"]
    last_layers: Float[Tensor, "units+1 rank"]

    @classmethod
    def from_network(cls, network: TimeNetwork, nodes: Float[Tensor, "nodes"]) -> Self:
        """Find the basis by a singular value decomposition."""
        hidden = torch.nn.functional.pad(torch.tanh(_find_activations(network, nodes)), (0, 1), value=1.0)
        left, sizes, right = torch.linalg.svd(hidden, full_matrices=False)
        kept = sizes > _RANK_CUTOFF * sizes[0]
        return cls(network, nodes, left[:, kept], right[kept].T / sizes[kept])

    def project(self, z: NodeValues) -> NodeValues:
        """Return the nearest values that the network can give."""
        return self.basis @ (self.basis.T @ z)

    def fit_network(self, z: NodeValues) -> TimeNetwork:
        """Return the network whose outputs are nearest to `z`."""
        last = (self.last_layers @ (self.basis.T @ z)).cpu().numpy()
        return replace(self.network, weights=last[:-1], bias=last[-1])

    def differentiate(self, z: NodeValues) -> Float[Tensor, "nodes outputs 2*units"]:
        """Return what moving or widening each unit adds to the outputs `z` that the last layer could not."""
        x = _find_activations(self.network, self.nodes)
        slope = -_HIDDEN_STEP * (1 - torch.tanh(x) ** 2)
        changes = torch.cat([slope, slope * x], dim=1)
        weights = (self.last_layers @ (self.basis.T @ z))[:-1].T.repeat(1, 2)
        return (changes - self.project(changes))[:, None] * weights

    def move_units(self, step: Float[Tensor, "2*units"]) -> Self:
        """Return the basis after the units have been moved and widened."""
        moves, widenings = _HIDDEN_STEP * step.cpu().numpy().reshape(2, -1)
        old = self.network
        new = replace(old, centres=old.centres + moves * old.widths, widths=old.widths * np.exp(widenings))
        return self.from_network(new, self.nodes)


def _find_activations(network: TimeNetwork, nodes: Float[Tensor, "nodes"]) -> Float[Tensor, "nodes units"]:
    return (nodes[:, None] - nodes.new_tensor(network.centres)) / nodes.new_tensor(network.widths)


class TrainingState(NamedTuple):
    """Where training stands. `step_length`, the share of a full step to try next, is the optimiser's only memory."""

    hidden: HiddenBasis
    unknowns: Unknowns
    residuals: Residuals
    step_length: float


class NormalEquations:
    """The linearised loss. Its unknowns are the last layer, the parameters, the deviates and the hidden units.

    Attributes:
        sizes: how many there are of each.
        failed: whether its matrix could not be factored.
    """

    def __init__(self, loss: Loss, at: TrainingState) -> None:
        self.at = at
        self._loss = loss
        basis = at.hidden.basis
        outputs = at.unknowns.z.shape[1]
        jacobians = loss.differentiate(at.unknowns)
        self._by_units = by_units = at.hidden.differentiate(at.unknowns.z)
        self.sizes = [basis.shape[1] * outputs, len(at.unknowns.theta), at.unknowns.deviates.numel(), by_units.shape[2]]
        self._physics_weight = 1 / (at.residuals.physics.abs() / HUBER).clamp(min=1)

        def chain(jacobian: Float[Tensor, "n rows _"], nodes: slice) -> Float[Tensor, "n rows unknowns"]:
            by_z = jacobian[..., :outputs]
            by_last_layer = (basis[nodes, None, :, None] * by_z[:, :, None]).flatten(2)
            return torch.cat([by_last_layer, jacobian[..., outputs:], by_z @ by_units[nodes]], dim=2)

        self._predicted = chain(jacobians.predicted, slice(None))
        self._prior = chain(jacobians.prior[None], slice(1))[0]
        # The physics rows are kept as Kronecker factors for the last layer, and as a dense border for all else.
        self._ends = _to_ends(basis)
        self._by_z = jacobians.physics[..., :outputs]
        self._border = torch.cat([jacobians.physics[..., outputs:], self._by_z @ _to_ends(by_units)], dim=3).sum(1)
        matrix = self._assemble()
        self._scale = matrix.diagonal().rsqrt()
        matrix = matrix * self._scale * self._scale[:, None]
        matrix.diagonal().add_(1e-13)
        self._factor, failed = torch.linalg.cholesky_ex(matrix)
        self.failed = bool(failed)

    def gradient(self, r: Residuals, step: Vector | None = None) -> Vector:
        """Return this linearisation's gradient at the residuals `r`, which were reached by `step`."""
        size = len(self._prior)
        physics = r.physics * self._physics_weight
        by_sensor = torch.nn.functional.one_hot(self._loss.sensor, self._predicted.shape[1])
        data = self._loss.weights.T @ (by_sensor * r.data[:, None])
        total = data.flatten() @ self._predicted.flatten(0, 1) + r.prior[:size] @ self._prior
        by_last_layer = self._ends.flatten(0, 1).T @ (physics[:, None, None] @ self._by_z).flatten(0, 2)
        total += torch.cat([by_last_layer.flatten(), physics.flatten() @ self._border.flatten(0, 1)])
        _, _, deviates, units = total.split(self.sizes)
        deviates += r.prior[size:]
        units += 0 if step is None else step[-len(units) :]
        return total

    def solve(self, gradient: Vector) -> Vector:
        """Return the Gauss–Newton step for a gradient."""
        half = torch.linalg.solve_triangular(self._factor, (self._scale * gradient)[:, None], upper=False)
        return -self._scale * torch.linalg.solve_triangular(self._factor.T, half, upper=True)[:, 0]

    def predict_change(self, step: Vector) -> NodeValues:
        """Return the change in the network's outputs that a step makes, to first order."""
        last, _, _, units = step.split(self.sizes)
        return self.at.hidden.basis @ last.view(self._ends.shape[2], -1) + self._by_units @ units

    def take_step(self, step: Vector, step_length: float) -> TrainingState:
        """Return the state after a step."""
        _, theta, deviates, units = step.split(self.sizes)
        old = self.at.unknowns
        hidden = self.at.hidden.move_units(units)
        z = hidden.project(old.z + self.predict_change(step))
        new = Unknowns(z, old.theta + theta, old.deviates + deviates.view_as(old.deviates))
        return TrainingState(hidden, new, self._loss.evaluate(new), step_length)

    def _assemble(self) -> Float[Tensor, "unknowns unknowns"]:
        """Return JᵀJ. The Kronecker structure of the physics rows makes their part ten times cheaper than it looks."""
        loss = self._loss
        matrix = self._prior.T @ self._prior
        for j, predicted in enumerate(self._predicted.unbind(1)):
            weights = loss.weights[loss.sensor == j]
            rows = torch.linalg.qr(weights, mode="r").R @ predicted
            matrix.addmm_(rows.T, rows)

        size = self.sizes[0]
        intervals, _, rank = self._ends.shape
        weighted = self._by_z * self._physics_weight[:, None, :, None]
        outer = (self._ends[:, :, None, :, None] * self._ends[:, None, :, None, :]).reshape(4 * intervals, -1)
        core = outer.T @ (weighted.mT[:, :, None] @ self._by_z[:, None]).reshape(4 * intervals, -1)
        matrix[:size, :size] += core.view(rank, rank, size // rank, -1).permute(0, 2, 1, 3).reshape(size, size)
        mixed = (weighted.mT @ self._border[:, None]).reshape(2 * intervals, -1)
        cross = (self._ends.flatten(0, 1).T @ mixed).view(size, -1)
        matrix[:size, size:] += cross
        matrix[size:, :size] += cross.T
        border = self._border.flatten(0, 1)
        matrix[size:, size:] += (border * self._physics_weight.reshape(-1, 1)).T @ border
        matrix.diagonal()[size + self.sizes[1] :] += 1  # The deviates and the units' moves are standard normal.
        return matrix


def find_units(reference: NodeValues, logarithmic: list[bool]) -> Float[Tensor, "outputs"]:
    """Return what counts as a large change in each output: 1 for a logarithm, and else by its range and size."""
    sizes = torch.maximum(reference.amax(0) - reference.amin(0), 0.1 * reference.abs().amax(0)).clamp(min=1)
    return torch.where(torch.tensor(logarithmic, device=sizes.device), 1.0, sizes)


def train(
    loss: Loss,
    start: TrainingState,
    reference: NodeValues,
    units: Float[Tensor, "outputs"],
    max_steps: int,
    min_gain: float,
    record: Callable[[TrainingState], None],
) -> tuple[TrainingState, bool]:
    """Descend until a step gains less than `min_gain`. Each step that is taken goes to `record`.

    The physics term is a narrow, curved valley, and a straight step leaves it. So each step is bent back by
    second-order corrections, which are further solves with the same factor.

    Returns:
        The best state that was met, and whether training has converged.
    """
    best = start
    for _ in range(max_steps):
        if (normal := NormalEquations(loss, best)).failed:
            return best, False
        before = best
        slope = normal.gradient(best.residuals)
        full = normal.solve(slope)
        promised = float(-slope @ full) / 2
        length = min(
            best.step_length, _MAX_CHANGE / max(float((normal.predict_change(full) / units).abs().max()), 1e-9)
        )
        is_full_step = length == 1
        while best is before and promised > min_gain and length > _MIN_STEP_SHARE * min(before.step_length, 1):
            step = length * full
            last = np.inf
            for _ in range(_CORRECTIONS + 1):
                tried = normal.take_step(step, min(2 * length, 1.0))
                distance = ((tried.unknowns.z - reference) / units).abs().max()
                if tried.residuals.total > last - min_gain or distance > MAX_DISTANCE:
                    break
                last = tried.residuals.total
                best = tried if last < best.residuals.total else best
                step = step + normal.solve(normal.gradient(tried.residuals, step) - (1 - length) * slope)
            length /= 3
        if best is not before:
            record(best)
        gain = before.residuals.total - best.residuals.total
        if is_full_step and abs(promised - gain) < min_gain / 2:  # The loss is quadratic here, so this is its minimum.
            return best, True
        is_near = promised < 10 * min_gain + _STUCK * best.residuals.total
        if best is before or (is_near and gain < min_gain + _CREEP * best.residuals.terms[1]):
            return best, is_near
    return best, False


def _to_ends(at_nodes: Float[Tensor, "nodes ..."]) -> Float[Tensor, "intervals 2 ..."]:
    return torch.stack([at_nodes[:-1], at_nodes[1:]], dim=1)
