"""The functions that let torch, CasADi and Pyomo evaluate the core's equations. Each library is loaded on use."""

import math
from collections.abc import Callable
from typing import Any

from adm1opt.dae.equations import Ops, Scalar

# The width over which Pyomo's ramp is rounded off. Dilution rates, the smallest ramped terms, are near 0.01 per day.
_RAMP_WIDTH = 1e-5


def torch_ops() -> Ops:
    """For tensors on any device. Plain floats stay floats, so they keep their precision."""
    import torch

    def either(on_tensor: Callable[..., Any], on_float: Callable[[float], float]) -> Callable[[Scalar], Scalar]:
        return lambda x: on_tensor(x) if torch.is_tensor(x) else on_float(x)

    ramp, tanh = either(torch.relu, lambda x: max(x, 0.0)), either(torch.tanh, math.tanh)
    return Ops(either(torch.exp, math.exp), either(torch.log, math.log), ramp, tanh)


def casadi_ops() -> Ops:
    import casadi

    return Ops(casadi.exp, casadi.log, lambda x: casadi.fmax(x, 0.0), casadi.tanh)


def pyomo_ops() -> Ops:
    """For Pyomo variables. The ramp is smooth, as IPOPT needs."""
    from pyomo.core.expr import exp, log, sqrt, tanh

    return Ops(exp, log, lambda x: (x + sqrt(x**2 + _RAMP_WIDTH**2)) / 2, tanh)
