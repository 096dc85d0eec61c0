"""A textbook Kalman filter for the `linear_problem`, whose state keeps a copy of every past time."""

from dataclasses import replace

import casadi as ca
import numpy as np
from scipy.linalg import block_diag, expm

import adm1opt as ao

SYSTEM = np.zeros((5, 5))  # a, b, leak, u, ∫b since midnight
SYSTEM[0, [0, 2, 3]], SYSTEM[1, :2], SYSTEM[4, 1] = (-0.8, 1, 1), (0.8, -0.3), 1
SEEN, NOISE = np.array([[1.0, 1, 0, 0, 0], [0, 0, 0, 0, 1], [1, 1, 0, 0, 0]]), np.array([0.1, 0.05, 0.2])


def kalman(problem, known_feed=False, open_loop=(), noise_factor=None):
    """The filtered and the smoothed (means, covariances) at each step's end, and each step's NIS."""
    steps, readings = problem.steps, problem.used
    x, P = np.pad(problem.prior.mean, (0, 2)), np.pad(problem.prior.covariance, (0, 2))
    noise_factor = np.diag(problem.model.process_noise_std) if noise_factor is None else noise_factor
    filtered, nis = [], []
    for k, (start, end) in enumerate(zip(steps.edges, steps.edges[1:], strict=False)):
        if start % 1 == 0:
            x[3:5], P[3:5], P[:, 3:5] = (np.log(steps.values[k, 0]), 0), 0, 0
            P[3, 3] = 0 if known_feed else steps.rel_std[k, 0] ** 2
        P[:3, :3] += noise_factor @ noise_factor.T * (end - start)
        F = block_diag(expm(SYSTEM * (end - start)), np.eye(len(x) - 5))
        F = np.vstack([F, F[:3]])
        x, P, due = F @ x, F @ P @ F.T, readings[readings.end == end]
        H, R = np.pad(SEEN[due.sensor], ((0, 0), (0, len(x) - 5))), np.diag(NOISE[due.sensor] ** 2)
        S, innovation = H @ P @ H.T + R, due.value - H @ x
        K = np.linalg.solve(S, H @ P).T
        for row in open_loop:
            K[row], K[5 + row :: 3] = 0, 0
        left = np.eye(len(x)) - K @ H
        x, P = x + K @ innovation, left @ P @ left.T + K @ R @ K.T
        filtered.append((x[:3].copy(), P[:3, :3].copy()))
        nis.append(innovation @ np.linalg.solve(S, innovation))
    smoothed = [(x[i : i + 3], P[i : i + 3, i : i + 3]) for i in range(5, len(x), 3)]
    return *([np.array(part) for part in zip(*path, strict=True)] for path in (filtered, smoothed)), np.array(nis)


def linear_in_feed_errors(problem):
    """The tanks get the logarithm of the feed, so that its lognormal error enters as a normal one."""
    model = replace(problem.model, bind=lambda controls, parameters: {"u": ca.log(controls["u"]), **parameters})
    return replace(problem, model=model, schedule=replace(problem.schedule, values=np.exp(problem.schedule.values)))


def assert_honest_bands(runs, least=85):
    """Check that the truth is mostly within 2σ, but not nearly always within 1σ, as it is if the bands are too wide."""
    figures = ao.score(runs)
    assert figures["coverage"] > least and figures["coverage_1sigma"] < 88
