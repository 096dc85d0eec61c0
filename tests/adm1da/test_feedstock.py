"""data/influent.csv was computed with PyADM1ODE (commit e9b4ce3, MIT licence)."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from adm1opt.adm1da.feedstock import density, inlet
from adm1opt.adm1da.species import LIQUID
from adm1opt.files import read_shipped
from adm1opt.schema.substrates import get_analysis

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "data" / "influent.csv", index_col="substrate")


@pytest.mark.parametrize("name", read_shipped("models", "substrates"))
def test_library_matches_the_reference(name):
    analysis = get_analysis(name)
    assert tuple(inlet(analysis)) == LIQUID
    found = {"density": density(analysis), **inlet(analysis)}
    assert found == pytest.approx(REFERENCE.loc[name].to_dict(), rel=1e-12, abs=0)


def test_constants_can_be_overridden():
    slurry = get_analysis("cattle_manure")
    assert inlet(replace(slurry, M_Sac=1.0))["S_ac"] == 5.0
    ash = replace(slurry, TS=1000, FFS=0, fRF=0, fRP=0, fRFe=0, fRA=1, roh_MI=2000)
    assert density(ash) == pytest.approx(2000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fRP": 14}, "fRP must be between 0 and 1, not 14"),
        ({"fRP": 0.9}, "fRF . fRP . fRFe . fRA must be at most 1"),
        ({"aSi": 0.5}, "aXI . aSi must be at most 1"),
        ({"pH": float("nan")}, "pH must be between"),
    ],
)
def test_impossible_analyses_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        replace(get_analysis("cattle_manure"), **change)
