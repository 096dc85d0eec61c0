"""A last layer that makes any network's outputs hold linear balances."""

from typing import Any

import torch

from adm1opt.errors import InputError


class Projection(torch.nn.Module):
    """Moves outputs `y` to the nearest point where `A @ y = b`. Gradients pass through it.

    Args:
        A, b: (balances, outputs) and (balances,); or functions of the network's input, which give those for each row.
        scale: (outputs,), how far each may be moved, relative to the others. One of zero is left alone.
    """

    def __init__(self, A: Any, b: Any, scale: Any = 1.0) -> None:
        super().__init__()
        self.A, self.b, self.scale = A, b, scale

    def forward(self, y: torch.Tensor, x: torch.Tensor | None = None) -> torch.Tensor:
        """`x` is the network's input. It is needed if a balance depends on it."""
        if x is None and (callable(self.A) or callable(self.b)):
            raise InputError("these balances depend on the network's input, so call the layer with (y, x)")
        given = (own(x) if callable(own) else own for own in (self.A, self.b, self.scale))
        A, b, scale = (torch.as_tensor(own, dtype=y.dtype, device=y.device) for own in given)
        if A.ndim < 2 or A.shape[-1] != y.shape[-1] or (b.ndim and b.shape[-1] != A.shape[-2]):
            shapes = f"{tuple(A.shape)} and {tuple(b.shape)}"
            raise InputError(f"A and b should end in (balances, {y.shape[-1]}) and (balances,), not {shapes}")
        if scale.ndim and scale.shape[-1] != y.shape[-1]:
            raise InputError(f"scale should have a value for each of the {y.shape[-1]} outputs")
        # Rows of one length, so that a balance in small units is not taken for a dependent one.
        lengths = torch.linalg.vector_norm(A * scale, dim=-1).clamp(min=torch.finfo(y.dtype).tiny ** 0.5)
        inverse = torch.linalg.pinv(A * scale / lengths[..., None])

        def missed(own: torch.Tensor) -> torch.Tensor:
            return (A * own[..., None, :]).sum(-1) - b

        moved = y
        for _ in range(2):  # the second removes the first one's rounding
            moved = moved - scale * (inverse * (missed(moved) / lengths)[..., None, :]).sum(-1)
        sizes = (A.abs() * (y.abs() + moved.abs())[..., None, :]).sum(-1) + b.abs()
        if (missed(moved).abs() > torch.finfo(y.dtype).eps ** 0.5 * sizes).any():
            raise InputError("the balances contradict each other, so no outputs can hold them all")
        return moved
