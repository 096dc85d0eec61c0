import numpy as np
import pytest

import adm1opt as ao

pytest.importorskip("torch")
NONSENSE = [float("nan"), -1, "5", None, True, [1]]
NAMES = {
    "PINN": ["window", "bands", "max_steps", "seed", "device", "limit", "max_misfit", "progress"],
    "Observer": ["limit", "max_misfit", "progress", "tell"],
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in NAMES.items() for name in names])
def test_a_setting_that_is_nonsense_is_named(kind, name):
    for value in NONSENSE:
        with pytest.raises(ao.InputError, match=name):
            getattr(ao, kind)(**{name: value})


def test_an_observer_refuses_an_initialiser_and_anything_that_is_no_network():
    with pytest.raises(ao.InputError, match="takes no initialiser"):
        ao.Observer(initialiser=ao.EnsembleStart())
    with pytest.raises(ao.InputError, match=r"network comes from Observer\.load"):
        ao.Observer("observer.npz")


@pytest.mark.parametrize("name", ["steps", "seed", "device"])
def test_an_argument_of_training_that_is_nonsense_is_named(name):
    for value in NONSENSE:
        with pytest.raises(ao.InputError, match=name):
            ao.Observer().train(ao.example_plant(), **{name: value})


def test_numpy_numbers_are_taken_as_plain_ones():
    pinn = ao.PINN(seed=np.int64(3), limit=np.float32(0.5))
    assert (type(pinn.seed), type(pinn.limit)) == (int, float) and pinn == ao.PINN(seed=3, limit=0.5)
