"""The tuned path: a DAE as compiled, batched functions, with error control."""

from collections.abc import Callable
from functools import cache, cached_property

import casadi as ca
import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.equations import Dae
from adm1opt.files import read_shipped
from adm1opt.integrate.kernel import call, compile_batched, compile_function
from adm1opt.integrate.rosenbrock import ERROR_ORDER, rodas4

_DEFAULT_FLOOR = 1e-3
_SHORTEST_STEP = 1e-14  # days; acid–base reactions take about 1e-8
_WINDOW = 128  # attempts that a lone trajectory makes between returns to Python
_NEWTON_ITERATIONS = 100
_DAMPINGS = 0.25 ** np.arange(8)  # the shares of a Newton step that a line search tries


class Integrator:
    """Rows `y` hold `dae.variables`, and rows `u` hold `dae.inputs`. A row that fails comes back as NaN."""

    def __init__(self, dae: Dae) -> None:
        self.dae = dae
        self._y, self._u = ca.SX.sym("y", len(dae.variables)), ca.SX.sym("u", len(dae.inputs))
        symbols = ca.vertsplit(ca.vertcat(self._y, self._u))
        rates, residuals, outputs = dae.evaluate(
            dict(zip(dae.variables + dae.inputs, symbols, strict=True)), casadi_ops()
        )
        right = [rates[name] for name in dae.states] + [residuals[name] for name in dae.algebraics]
        self._right = self._function("right", ca.vertcat(*right))
        self.output_names = tuple(outputs)
        self._observe = self._function("observe", ca.vertcat(*outputs.values()))
        self.floors = np.array([dae.floors.get(name, _DEFAULT_FLOOR) for name in dae.variables])

    def rhs(self, y: Array, u: Array) -> Array:
        """The derivatives, then the residuals."""
        return call(self._right, y, u)

    def outputs(self, y: Array, u: Array) -> Array:
        return self._outputs(y, u)

    def solve_algebraic(self, y: Array, u: Array) -> Array:
        """Keep `dae.coordinates`, and solve the algebraic equations for the other variables, starting from `y`."""
        if not self.dae.algebraics:
            return y
        for _ in range(_NEWTON_ITERATIONS):
            stepped = self._newton(y, u)
            y, moving = stepped[:, :-1], stepped[:, -1] > 1e-6  # the step after that is below rounding
            if not moving.any():
                break
        return np.where(moving[:, None], np.nan, y)

    def integrate(self, y: Array, u: Array, widths: Array, rtol: float, max_attempts: int = 10_000) -> Array:
        """Run each of a batch through intervals of constant input, with its own step sizes.

        Args:
            y: (batch, variables), settled.
            u: (batch, intervals, inputs).
            widths: (intervals,) or (batch, intervals), in days.
            patience: the attempts after which an interval counts as failed.

        Returns:
            (batch, intervals, variables): the values at the end of each interval.
        """
        batch, intervals, _ = u.shape
        size = y.shape[1]
        table = np.empty((batch, intervals, u.shape[2] + 2))
        table[..., :-2], table[..., -2], table[..., -1] = u, widths, rtol
        carry = np.zeros((batch, size + 4))
        carry[:, :size], carry[:, size] = y, table[:, 0, -2].clip(min=10 * _SHORTEST_STEP)
        ends = np.full((batch, intervals, size), np.nan)
        if batch == 1 and intervals > _WINDOW // 8:
            self._run_alone(carry, table[0], ends[0], max_attempts)
        else:
            self._run_together(carry, table, ends, max_attempts)
        return ends

    def _run_together(self, carry: Array, table: Array, ends: Array, patience: int) -> None:
        members = np.flatnonzero(np.isfinite(carry).all(axis=1))
        carry, reached = carry[members], np.zeros(len(members), dtype=int)
        while len(members):
            carry = self._attempts(carry, table[members, reached])
            done = np.flatnonzero(carry[:, -2] == 0)
            ends[members[done], reached[done]] = carry[done, :-4]
            reached[done] += 1
            if not (going := (reached < ends.shape[1]) & _hopeful(carry, patience)).all():
                members, reached, carry = members[going], reached[going], carry[going]

    def _run_alone(self, carry: Array, table: Array, ends: Array, patience: int) -> None:
        reached = 0
        while reached < len(ends) and _hopeful(carry, patience).all() and np.isfinite(carry).all():
            ahead = table[np.minimum(reached + np.arange(_WINDOW), len(ends) - 1)]
            tried = call(self._window, carry, ahead[None]).reshape(_WINDOW, -1)
            done = tried[tried[:, -2] == 0][: len(ends) - reached]
            ends[reached : reached + len(done)] = done[:, :-4]
            carry, reached = tried[-1:], reached + len(done)
            carry[:, -1] = 0

    def _function(self, name: str, result: ca.SX) -> ca.Function:
        return ca.Function(name, [self._y, self._u], [ca.densify(ca.SX(result))], {"cse": True})

    @cached_property
    def _outputs(self) -> Callable[[Array, Array], Array]:
        return compile_batched(self._observe)

    @cached_property
    def _newton(self) -> Callable[[Array, Array], Array]:
        """One damped Newton step, followed by its size.

        A variable's step is bounded by its `step_limits` or, if it is positive, by a factor of ten. Where an unknown
        has neither bound, a line search takes the longest share of the step that brings the solution nearer.
        """
        dae, y = self.dae, self._y
        unknown = [i for i, name in enumerate(dae.variables) if name not in dae.coordinates]
        residuals = self._right(y, self._u)[len(dae.states) :]
        inverse = ca.inv(ca.jacobian(residuals, y[unknown]))
        steps, scale = -inverse @ residuals, ca.fabs(y[unknown]) + self.floors[unknown]
        size = ca.sum1(ca.fabs(steps) / scale)

        def advance(share: float) -> ca.SX:
            moved = ca.vertsplit(y)
            for i, step in zip(unknown, ca.vertsplit(share * steps), strict=True):
                if dae.variables[i] in dae.positive:
                    step = ca.fmin(ca.fmax(step, -0.9 * y[i]), 9 * y[i] + self.floors[i])
                if limit := dae.step_limits.get(dae.variables[i]):
                    step = ca.fmin(ca.fmax(step, -limit), limit)
                moved[i] = y[i] + step
            return ca.vertcat(*moved)

        bounded = {dae.variables[i] for i in unknown} <= {*dae.positive, *dae.step_limits}
        *longer, shortest = [1.0] if bounded else _DAMPINGS.tolist()
        new = advance(shortest)
        for share in reversed(longer):
            tried = advance(share)
            left = inverse @ self._right(tried, self._u)[len(dae.states) :]
            new = ca.if_else(ca.sum1(ca.fabs(left) / scale) <= (1 - share / 10) * size, tried, new)
        return compile_batched(self._function("newton", ca.vertcat(new, ca.if_else(size < ca.inf, size, ca.inf))))

    @cached_property
    def _attempt(self) -> ca.Function:
        """Try one step, keep it if it is accurate, and choose the next.

        It takes (u, the interval's width, rtol), and carries (y, step, time into the interval,
        attempts in the interval, intervals passed).
        """
        y, u = self._y, self._u
        h, elapsed, attempts, passed, width, rtol = ca.vertsplit(ca.SX.sym("control", 6))
        left = width - elapsed
        last = left <= 1.1 * h
        step = ca.if_else(last, left, ca.fmin(h, left / 2))
        new, error = rodas4(lambda point: self._right(point, u), y, step, len(self.dae.states))

        # A positive variable that undershoots zero is reflected, and the reflection counts as error.
        positive = [name in self.dae.positive for name in self.dae.variables]
        kept = ca.vertcat(*(ca.fabs(x) if flag else x for x, flag in zip(ca.vertsplit(new), positive, strict=True)))
        scaled = (ca.fabs(error) + kept - new) / (rtol * (ca.fmax(ca.fabs(y), ca.fabs(new)) + self.floors))
        norm = ca.if_else(ca.sum1(scaled) < ca.inf, ca.mmax(scaled), ca.inf)  # mmax alone would skip a NaN

        good = norm <= 1
        done = ca.logic_and(good, last)
        proposed = step * ca.fmin(6, ca.fmax(0.1, 0.85 * norm ** (-1 / ERROR_ORDER)))
        carried = ca.vertcat(
            ca.if_else(good, kept, y),
            ca.if_else(done, ca.fmax(proposed, h), proposed),
            ca.if_else(done, 0, elapsed + good * step),
            ca.if_else(done, 0, attempts + 1),
            passed + done,
        )
        arguments = [ca.vertcat(y, h, elapsed, attempts, passed), ca.vertcat(u, width, rtol)]
        return ca.Function("attempt", arguments, [ca.densify(carried)], {"cse": True})

    @cached_property
    def _attempts(self) -> Callable[[Array, Array], Array]:
        return compile_batched(self._attempt)

    @cached_property
    def _window(self) -> ca.Function:
        """Attempts in a row, each on the interval that the ones before it have reached."""
        attempt, length = compile_function(self._attempt), self._attempt.size1_in(1)
        start, table = ca.MX.sym("carry", self._attempt.size1_in(0)), ca.MX.sym("table", length * _WINDOW)
        carries = [start]
        for _ in range(_WINDOW):
            carries.append(attempt(carries[-1], table.nz[carries[-1][-1] * length + np.arange(length)]))
        return ca.Function("window", [start, table], [ca.vertcat(*carries[1:])])


def _hopeful(carry: Array, patience: int) -> Array:
    return (carry[:, -4] > _SHORTEST_STEP) & (carry[:, -2] < patience)


def get_rtol(purpose: str) -> float:
    """The shipped `rtol` for a purpose."""
    return read_shipped("solvers", "integrator")["rtol"][purpose]


@cache
def get_integrator(dae: Dae) -> Integrator:
    """The one integrator of a DAE."""
    return Integrator(dae)
