"""How the types that estimators share are stored. Each format's schema begins with these records."""

from adm1opt.archive import Record
from adm1opt.estimation.bank import Bank, Hypothesis
from adm1opt.estimation.filtering import Incident, Track
from adm1opt.estimation.gaussian import Gaussian
from adm1opt.estimation.problem import Moments
from adm1opt.estimation.restlessness import Restlessness
from adm1opt.estimation.spikes import SpikeGate
from adm1opt.plant.events import Readings, Schedule

RECORDS = (
    Record("Gaussian", Gaussian, "mean factor"),
    Record("Schedule", Schedule, "names edges values rel_std record"),
    Record("Readings", Readings, "sensor start end arrival value quality scale slack"),
    Record("Moments", Moments, "mean variance covariance"),
    Record("Incident", Incident, "day kind detail"),
    Record("SpikeGate", SpikeGate, "expected met in_a_row"),
    Record("Restlessness", Restlessness, "level bias misfit since scatter"),
    Record("Track", Track, "belief guide record near gate restlessness evidence"),
    Record("Hypothesis", Hypothesis, "track kind draw"),
    Record("Bank", Bank, "time hypotheses explained thorough"),
)
