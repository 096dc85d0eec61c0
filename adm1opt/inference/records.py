"""How the types that estimators share are stored. Each format's schema begins with these records."""

from adm1opt.archive import Record
from adm1opt.dae.data import Readings, Schedule
from adm1opt.inference.adaptive_noise import InnovationMonitor
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import FilterBank, Hypothesis
from adm1opt.inference.kalman import FilterState, Incident
from adm1opt.inference.problem import Moments
from adm1opt.inference.robust import InnovationGate

RECORDS = (
    Record("Gaussian", Gaussian, "mean factor"),
    Record("Schedule", Schedule, "names edges values rel_std record"),
    Record("Readings", Readings, "sensor start end arrival value quality scale slack"),
    Record("Moments", Moments, "mean variance covariance"),
    Record("Incident", Incident, "day kind detail"),
    Record("SpikeGate", InnovationGate, "expected met in_a_row"),
    Record("Restlessness", InnovationMonitor, "level bias misfit since scatter"),
    Record(
        "Track",
        FilterState,
        "belief record gate evidence",
        guide="linearisation",
        near="y_guess",
        restlessness="monitor",
    ),
    Record("Hypothesis", Hypothesis, "kind draw", track="state"),
    Record("Bank", FilterBank, "time hypotheses explained thorough"),
)
