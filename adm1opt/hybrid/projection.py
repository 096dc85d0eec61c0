"""A last layer that makes any network's outputs hold linear balances."""

from typing import Any

import torch
from torch import Tensor

from adm1opt.arrays import Float
from adm1opt.errors import InputError


class Projection(torch.nn.Module):
    """A torch layer that moves outputs `y` to the nearest point where `A @ y = b`. Gradients pass through it.

    Attributes:
        A, b: the balances, in the shapes (balances, outputs) and (balances,). Either may instead be a function of the
            network's input that gives them for each row.
        scale: how far each output may be moved, relative to the others. An output whose scale is 0 is left alone.

    Example:
        >>> import torch
        >>> ao.Projection(A=[[1.0, 1.0]], b=[1.0])(torch.zeros(1, 2))
        tensor([[0.5000, 0.5000]])
    """

    def __init__(self, A: Any, b: Any, scale: Any = 1.0) -> None:
        super().__init__()
        self.A = A
        self.b = b
        self.scale = scale

    def forward(
        self, y: Float[Tensor, "*rows outputs"], x: Float[Tensor, "..."] | None = None
    ) -> Float[Tensor, "*rows outputs"]:
        """Project a network's outputs.

        Args:
            y: the outputs.
            x: the network's input. It is needed if a balance depends on it.

        Returns:
            The nearest outputs that hold the balances.

        Raises:
            InputError: if `x` is needed and missing, the shapes do not fit, or the balances contradict each other.
        """
        if x is None and (callable(self.A) or callable(self.b)):
            raise InputError("these balances depend on the network's input, so call the layer with (y, x)")

        def evaluate(given: Any) -> Float[Tensor, "..."]:
            return torch.as_tensor(given(x) if callable(given) else given, dtype=y.dtype, device=y.device)

        A = evaluate(self.A)
        b = evaluate(self.b)
        scale = evaluate(self.scale)
        if A.ndim < 2 or A.shape[-1] != y.shape[-1] or (b.ndim and b.shape[-1] != A.shape[-2]):
            shapes = f"{tuple(A.shape)} and {tuple(b.shape)}"
            raise InputError(f"A and b should end in (balances, {y.shape[-1]}) and (balances,), not {shapes}")
        if scale.ndim and scale.shape[-1] != y.shape[-1]:
            raise InputError(f"scale should have a value for each of the {y.shape[-1]} outputs")
        # The rows are brought to one length, so that a balance in small units is not taken for a dependent one.
        lengths = torch.linalg.vector_norm(A * scale, dim=-1).clamp(min=torch.finfo(y.dtype).tiny ** 0.5)
        inverse = torch.linalg.pinv(A * scale / lengths[..., None])
        moved = y
        for _ in range(2):  # The second pass removes the rounding of the first.
            moved = moved - scale * _multiply(inverse, (_multiply(A, moved) - b) / lengths)
        sizes = _multiply(A.abs(), y.abs() + moved.abs()) + b.abs()
        if ((_multiply(A, moved) - b).abs() > torch.finfo(y.dtype).eps ** 0.5 * sizes).any():
            raise InputError("the balances contradict each other, so no outputs can hold them all")
        return moved


def _multiply(matrix: Float[Tensor, "... m n"], vector: Float[Tensor, "... n"]) -> Float[Tensor, "... m"]:
    return (matrix * vector[..., None, :]).sum(-1)
