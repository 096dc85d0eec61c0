"""The `Ops` with which torch, CasADi and Pyomo evaluate equations. Each library is loaded on use."""

import math
from collections.abc import Callable

from adm1opt.dae.equations import Ops, Scalar

# The width over which Pyomo's ramp is rounded off. The smallest ramped terms are dilution rates, near 0.01 per day.
_RAMP_WIDTH = 1e-5


def torch_ops() -> Ops:
    """Return the functions for tensors on any device. Plain floats stay floats, so they keep their precision."""
    import torch

    def dispatch(on_tensor: Callable[..., Scalar], on_float: Callable[[float], float]) -> Callable[..., Scalar]:
        return lambda x: on_tensor(x) if torch.is_tensor(x) else on_float(x)

    ramp = dispatch(torch.relu, lambda x: max(x, 0.0))
    return Ops(dispatch(torch.exp, math.exp), dispatch(torch.log, math.log), ramp, dispatch(torch.tanh, math.tanh))


def casadi_ops() -> Ops:
    """Return the functions for CasADi's symbols."""
    import casadi

    return Ops(casadi.exp, casadi.log, lambda x: casadi.fmax(x, 0.0), casadi.tanh)


def pyomo_ops() -> Ops:
    """Return the functions for Pyomo's variables. The ramp is smooth, as IPOPT needs."""
    from pyomo.core.expr import exp, log, sqrt, tanh

    return Ops(exp, log, lambda x: (x + sqrt(x**2 + _RAMP_WIDTH**2)) / 2, tanh)
