import pytest

import adm1opt as ao


@pytest.fixture(scope="session")
def now():
    return ao.Snapshot.steady(ao.example_plant(), {"maize": 14, "manure": 2, "slurry": 40})
