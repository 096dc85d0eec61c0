"""One step of Rodas4 as a CasADi expression.

Rodas4 is a Rosenbrock method that is L-stable, stiffly accurate and of order 4 on DAEs of index 1 (Hairer and Wanner
1996, Solving Ordinary Differential Equations II). It needs no iteration, so a step with its sparse LU factorisation
unrolls into straight-line code.
"""

from collections.abc import Callable

import casadi as ca

# The coefficients γ, a and c of the method's transformed form, with a row for each stage.
_GAMMA = 0.25
_A5 = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_A = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _A5,
    (*_A5, 1.0),
)
_C = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
ERROR_ORDER = 4  # The error estimate shrinks with this power of the step.


def rodas4(f: Callable[[ca.SX], ca.SX], y: ca.SX, h: ca.SX, differential: int) -> tuple[ca.SX, ca.SX]:
    """Return the variables after a step `h` from `y`, and an estimate of their error.

    The first `differential` rows of `f` are derivatives, and the others are algebraic residuals.
    """
    mass = ca.DM([1.0] * differential + [0.0] * (y.numel() - differential)) / h
    solve = _factorise(ca.diag(ca.sparsify(mass)) / _GAMMA - ca.jacobian(f(y), y), differential)
    stages: list[ca.SX] = []
    for a, c in zip(_A, _C, strict=True):
        point = y + sum(weight * stage for weight, stage in zip(a, stages, strict=True))
        stages.append(solve(f(point) + mass * sum(weight * stage for weight, stage in zip(c, stages, strict=True))))
    return point + stages[-1], stages[-1]


def _factorise(matrix: ca.SX, differential: int) -> Callable[[ca.SX], ca.SX]:
    """Return a function that solves linear systems with `matrix`, by Gaussian elimination along the diagonal.

    Pivots are taken in the order that fills in least (Markowitz 1957, Management Science 3, 255–269).
    A differential row's diagonal grows as the step shrinks, so error control steers clear of small pivots.
    Algebraic rows have no such diagonal: they are left to the end, and inverted together.
    """
    rows: list[dict[int, ca.SX]] = [{} for _ in range(matrix.size1())]
    for i, j, entry in zip(*matrix.sparsity().get_triplet(), matrix.nonzeros(), strict=True):
        rows[i][j] = entry
    algebraic = list(range(differential, len(rows)))
    remaining = list(range(differential))
    eliminations = []
    while remaining:
        rows_with = {k: [i for i in remaining + algebraic if i != k and k in rows[i]] for k in remaining}
        pivot = min(remaining, key=lambda k: len(rows_with[k]) * (len(rows[k]) - 1))
        remaining.remove(pivot)
        inverse = 1 / rows[pivot].pop(pivot)
        multipliers = {i: rows[i].pop(pivot) * inverse for i in rows_with[pivot]}
        for i, multiplier in multipliers.items():
            for j, entry in rows[pivot].items():
                rows[i][j] = rows[i].get(j, 0) - multiplier * entry
        eliminations.append((pivot, inverse, multipliers))
    corner = ca.inv(ca.blockcat([[rows[i].get(j, 0) for j in algebraic] for i in algebraic])) if algebraic else None

    def solve(right: ca.SX) -> ca.SX:
        x = ca.vertsplit(right)
        for pivot, _, multipliers in eliminations:
            for i, multiplier in multipliers.items():
                x[i] = x[i] - multiplier * x[pivot]
        if corner is not None:
            x[differential:] = ca.vertsplit(corner @ ca.vertcat(*x[differential:]))
        for pivot, inverse, _ in reversed(eliminations):
            x[pivot] = (x[pivot] - sum(entry * x[j] for j, entry in rows[pivot].items())) * inverse
        return ca.vertcat(*x)

    return solve
