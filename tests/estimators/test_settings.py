"""Every setting of the estimators and trainers is checked before any work begins."""

from dataclasses import fields
from functools import partial

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao

ESTIMATORS = ("UKF", "UKFSmoother", "Collocation", "MHE")
NEVER_RIGHT = [float("nan"), -1, object(), [None]]


@pytest.mark.parametrize(
    ("estimator", "setting"), [(name, field.name) for name in ESTIMATORS for field in fields(getattr(ao, name))]
)
def test_no_setting_takes_nonsense(estimator, setting):
    for value in NEVER_RIGHT:
        with pytest.raises(ao.InputError, match=setting):
            getattr(ao, estimator)(**{setting: value})


@pytest.mark.parametrize("settings", [{"robust": "no"}, {"max_iterations": 2.5}, {"max_misfit": "5"}, {"limit": True}])
def test_a_setting_of_a_like_type_is_refused(settings):
    with pytest.raises(ao.InputError, match=next(iter(settings))):
        ao.MHE(**settings)


def test_numpys_numbers_become_plain_ones():
    mhe = ao.MHE(max_iterations=np.int64(9), max_misfit=np.inf, limit=np.float32(0.5), robust=np.False_)
    assert repr([mhe.max_iterations, mhe.max_misfit, mhe.limit, mhe.robust]) == "[9, inf, 0.5, False]"


def decay(v, ops):
    return {"x": -v.get("rate", 1) * v["x"]}


@pytest.fixture(scope="module")
def trainers():
    batch, noise = ao.Batch(pd.DataFrame({"x": [1.0, 0.4]})), {"x": 0.1}
    return {
        "Hybrid": partial(ao.Hybrid, equations=decay, states=["x"]),
        "fit": partial(ao.Hybrid(decay, ["x"], {"rate": ao.Network(["x"])}).fit, batch, noise=noise),
        "learn": partial(ao.learn, plant=ao.example_plant(), logs=[], factors={}),
        "network_of_time": partial(ao.network_of_time, ao.Hybrid(decay, ["x"]), batch, noise=noise, times=[1]),
    }


@pytest.mark.parametrize(
    ("trainer", "settings"),
    [
        ("Hybrid", "equations states learned algebraics inputs bounds"),
        ("fit", "noise method elements max_misfit seed"),
        ("learn", "plant factors method bounds max_misfit seed progress"),
        ("network_of_time", "noise times points units physics seed"),
    ],
)
def test_no_trainer_takes_nonsense(trainers, trainer, settings):
    for setting in settings.split():
        for value in NEVER_RIGHT:
            with pytest.raises(ao.InputError, match=setting):
                trainers[trainer](**{setting: value})


@pytest.mark.parametrize("setting", ["days", "ranges", "outputs", "hidden", "max_error", "seed", "progress"])
def test_a_surrogates_training_takes_no_nonsense(setting):
    pytest.importorskip("omlt")
    start = ao.Snapshot.steady(ao.example_plant(), {"maize": 14, "slurry": 40})
    for value in NEVER_RIGHT:
        with pytest.raises(ao.InputError, match=setting):
            ao.Surrogate.train(start, **{setting: value})
