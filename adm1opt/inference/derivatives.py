"""Exact derivatives of a model's outputs and states by the entries of its point, which CasADi works out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import casadi as ca

from adm1opt.dae.equations import Dae
from adm1opt.integrate.integrator import get_integrator


@dataclass(frozen=True, eq=False)
class PointDerivatives:
    """Functions of the variables, the controls and the parameters. Each is traced when it is first asked for.

    Attributes:
        trace_inputs: gives symbols for the controls and the parameters, and the DAE's inputs in terms of them.
        point, controls: the names of the point's entries, and of the controls.
        logarithmic: which of the point's entries are logarithms.
    """

    dae: Dae
    trace_inputs: Callable[[], tuple[ca.SX, ca.SX, ca.SX]]
    point: tuple[str, ...]
    controls: tuple[str, ...]
    logarithmic: tuple[bool, ...]

    @cached_property
    def of_outputs(self) -> ca.Function:
        """The derivatives of the outputs, and then of the parameters, by the point."""
        outputs = get_integrator(self.dae).output_function
        symbols, jacobian = self._differentiate(lambda y, u, p: ca.vertcat(outputs(y, u), p))
        return ca.Function("outputs", symbols, [ca.densify(jacobian[:, : len(self.point)].T)])

    @cached_property
    def of_states(self) -> tuple[list[tuple[str, str]], ca.Function]:
        """Each state that has a stand-in with each name on which it depends, and the derivatives of those pairs."""
        states = [name for name in self.dae.states if name in self.dae.stand_ins]
        rows = [self.dae.states.index(name) for name in states]
        symbols, jacobian = self._differentiate(lambda y, u, p: y[rows])
        names = self.point + self.controls
        gains = {
            (states[i], names[j]): jacobian[i, j] / (symbols[0][rows[i]] if states[i] in self.dae.positive else 1)
            for i, j in zip(*ca.sparsify(jacobian).sparsity().get_triplet(), strict=True)
        }
        return list(gains), ca.Function("gains", symbols, [ca.vertcat(ca.SX(0, 1), *gains.values())])

    def _differentiate(self, function: Callable[[ca.SX, ca.SX, ca.SX], ca.SX]) -> tuple[list[ca.SX], ca.SX]:
        """Differentiate a function of the variables, inputs and parameters by the point and then by the controls.

        The variables that are no coordinates follow by the implicit function theorem.

        Returns:
            Symbols for the variables, the controls and the parameters, and the Jacobian in terms of them.
        """
        dae = self.dae
        y = ca.SX.sym("y", len(dae.variables))
        coordinates = [dae.variables.index(name) for name in dae.coordinates]
        controls, parameters, inputs = self.trace_inputs()
        free = ca.vertcat(y[coordinates], parameters, controls)
        result = function(y, inputs, parameters)
        jacobian = ca.jacobian(result, free)
        if dae.algebraics:
            implied = y[[i for i in range(y.numel()) if i not in coordinates]]
            residuals = get_integrator(dae).rhs_function(y, inputs)[len(dae.states) :]
            slopes = -ca.inv(ca.jacobian(residuals, implied)) @ ca.jacobian(residuals, free)
            jacobian += ca.jacobian(result, implied) @ slopes
        logarithmic = (*self.logarithmic, *[False] * len(self.controls))
        by_logarithm = [x if log else 1 for x, log in zip(ca.vertsplit(free), logarithmic, strict=True)]
        return [y, controls, parameters], jacobian @ ca.diag(ca.vertcat(*by_logarithm))
