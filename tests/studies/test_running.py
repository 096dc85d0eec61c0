import json
import os
from dataclasses import replace

import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.studies import running
from adm1opt.studies.candidates import BASELINES
from adm1opt.studies.jobs import run_job

pytestmark = pytest.mark.slow
NAME = "<i>$filter$"
DESIGN = {"preset": "realistic", "seeds": 2, "days": 1, "candidates": {NAME: {"method": "ukf"}}}


def study_in_this_process(*arguments, **options):
    """Run a study without workers, which would have to start, and would not have the quick search."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "run_locally", lambda jobs, _: ((job, run_job(job)) for job in jobs))
        return ao.study(*arguments, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def result(folder, quick_start):
    return study_in_this_process(DESIGN, folder)


@pytest.fixture
def unsaved(monkeypatch):
    monkeypatch.setattr(ao.StudyResult, "save", lambda *_: None)


def get_figures(result):
    return result.runs.drop(columns="seconds")


def test_every_candidate_sees_the_same_world_and_is_scored_as_by_hand(result):
    assert list(result.summary.index.get_level_values("candidate")) == [NAME, *BASELINES]
    worlds = result.runs["world"].unstack("seed")
    assert (worlds.nunique() == 1).all() and worlds.iloc[0].is_unique

    setup = result.design.points[0].setup
    fit = ao.UKF().estimate(setup.assumed, setup.assumed.read_log(setup.draw_log(1)))
    expected = ao.score([(fit.table, setup.draw_world(1).truth)])
    row = result.runs.sort_index().loc["", NAME, 1]
    for key in ("overall", "transient", "coverage", "fos_tac_rmse"):
        assert row[key] == pytest.approx(expected[key])
    raw = result.nrmse.sort_index().loc["", "raw sensor", "all"]
    assert 2 < raw["Q_gas"] < 4.5 and raw[["overall", "S_ac"]].isna().all()


def test_the_files_carry_their_provenance_and_names_stay_text(result, folder):
    written = json.loads((folder / "study.json").read_text(encoding="utf-8"))
    assert written["seeds"] == [0, 1] and written["points"][0]["settings"]["warm_up"] == "30d"
    assert {"commit", "dirty", "source"} <= written["provenance"].keys() and written["provenance"]["versions"]["numpy"]
    assert pd.read_csv(folder / "summary.csv")["overall"][0] == pytest.approx(result.summary["overall"].iloc[0])
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<i>" not in page and "&lt;i&gt;" in page and "Parameters against their prior" in page


def test_an_interrupted_study_resumes(result, folder, unsaved):
    def interrupt(stage, done):
        if done == 12 / 15:
            raise KeyboardInterrupt

    longer = DESIGN | {"seeds": 3}
    with pytest.raises(KeyboardInterrupt):
        study_in_this_process(longer, folder, progress=interrupt)
    next(path for path in (folder / "runs").iterdir() if "coverage" not in path.read_text()).write_text("{ cut off")
    again = study_in_this_process(longer, folder)
    assert again.resumed == 11 and again.runs["error"].isna().all()
    pd.testing.assert_frame_equal(get_figures(again).iloc[:10], get_figures(result))


def test_a_cluster_gives_the_same_figures(monkeypatch):
    distributed = pytest.importorskip("distributed")
    result = ao.study(DESIGN, workers=1)
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None) as cluster:
        there = ao.study(DESIGN, cluster=cluster.scheduler_address)
        monkeypatch.setattr(running, "read_provenance", lambda: {"source": "another"})
        with pytest.raises(ao.InputError, match="another version"):
            ao.study(DESIGN, cluster=cluster)
    pd.testing.assert_frame_equal(get_figures(there), get_figures(result), check_exact=True)
    pd.testing.assert_frame_equal(there.nrmse, result.nrmse, check_exact=True)


def test_failures_and_crashes_are_recorded_and_the_rest_goes_on(tmp_path):
    class Failing:
        def estimate(self, plant, log):
            raise ao.SolverError("no luck")

    class Crashing:
        def estimate(self, plant, log):
            os._exit(3)

    design = ao.Study.from_dict(DESIGN | {"seeds": 1, "candidates": {"mhe": {}, "ukf": {}}})
    point = design.points[0]
    broken = {"mhe": Crashing(), "ukf": Failing()}
    swapped = {name: entry._replace(estimator=broken.get(name)) for name, entry in point.candidates.items()}
    done = ao.study(replace(design, points=(point._replace(candidates=swapped),)), tmp_path, workers=1)
    assert done.summary["failed"].tolist() == [1, 1, 0, 0, 0, 0] and "2 of 6 runs failed" in done.verdict[-1]
    assert "no luck" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(list((tmp_path / "runs").iterdir())) == 5  # the crash is tried again next time
