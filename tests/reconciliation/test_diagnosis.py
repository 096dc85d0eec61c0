import pytest

import adm1opt as ao
from adm1opt.digester import setup
from adm1opt.inference.initialiser import initialise
from adm1opt.reconciliation.diagnosis import diagnose_log
from adm1opt.runtime import single_threaded


@pytest.mark.usefixtures("quick_search")
def test_a_jump_in_a_gas_meter_is_found_with_its_time_and_size():
    twin = ao.twin(ao.example_plant(), "stable_low", days=1)
    table = twin.table.copy()
    table.loc[table.index[12] :, "biogas"] *= 1.3
    problem = setup.build_problem(twin.plant, twin.plant.read_log(table))
    with single_threaded():
        diagnosis = diagnose_log(initialise(problem, setup.get_default_initialiser(problem.system)))
    (fault,) = diagnosis.faults
    assert fault.hypothesis.names == ("biogas",) and fault.factor == pytest.approx(1.3, rel=0.05)
    assert fault.day == pytest.approx(0.5, abs=1.5 / 24) and 0.5 < diagnosis.innovations["sigmas"].std() < 1.5
