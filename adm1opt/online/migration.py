"""A filter's checkpoint of format 1 or 2, in today's terms. Such a run goes on with the present model and filter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from adm1opt.archive import Record
from adm1opt.digester.trust import ROUGHLY
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.hypothesis import Hypothesis
from adm1opt.inference.kalman import FilterState
from adm1opt.inference.model import Model

# The records that only such files have.
OLD_RECORDS = (
    Record("SpikeGate", SimpleNamespace, "expected met in_a_row"),
    Record("Restlessness", SimpleNamespace, "level bias misfit since scatter"),
    Record("Track", SimpleNamespace, "belief guide record near gate restlessness evidence"),
    Record("Hypothesis", SimpleNamespace, "track kind draw"),
    Record("Bank", partial(SimpleNamespace, thorough=False), "time hypotheses explained thorough"),
    Record(
        "Report",
        lambda walks, **fields: StepReport(**fields),
        "time moments expected due innovations used nis lost walks incidents solve outside widening:inflation",
    ),
)


def has_old_bank(state: Any) -> bool:
    """Return whether an estimator's state is, or holds, a bank of filters of such a file."""
    return isinstance(getattr(state, "bank", state), SimpleNamespace)


def convert_state(state: Any, model: Model, convert: Callable[[Gaussian], Gaussian] = lambda belief: belief) -> Any:
    """Convert a bank, or the state of a moving horizon, whose window has to fill again. `convert` acts on beliefs."""
    if not isinstance(state, SimpleNamespace):
        return replace(state, bank=convert_state(state.bank, model, convert), window=None, due=-np.inf, correction=None)
    hypotheses = []
    for track in (hypothesis.track for hypothesis in state.hypotheses):
        # While a filter had a guide, its own belief was too wide for sigma points.
        filtered = FilterState(convert(track.guide or track.belief), track.record, None, track.evidence)
        hypotheses.append(Hypothesis.from_state(model, ROUGHLY, state.time, filtered, model.stated_noise))
    misfit = state.hypotheses[0].track.restlessness.misfit
    return FilterBank(state.time, state.time, tuple(hypotheses), misfit, state.explained, state.thorough)
