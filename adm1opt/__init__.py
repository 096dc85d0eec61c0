"""Estimate what is happening inside an anaerobic digester.

Names are imported on first use, so that `import adm1opt` is quick and loads no solver.
"""

import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from adm1opt.errors import require

if TYPE_CHECKING:
    from adm1opt.collocation.estimator import Collocation as Collocation
    from adm1opt.collocation.mhe import MHE as MHE
    from adm1opt.core.dae import Dae as Dae
    from adm1opt.core.dae import Equations as Equations
    from adm1opt.core.species import STATES as STATES
    from adm1opt.core.terms import Formula as Formula
    from adm1opt.core.terms import Network as Network
    from adm1opt.core.terms import Term as Term
    from adm1opt.embedding.flowsheet import DigesterUnit as DigesterUnit
    from adm1opt.embedding.flowsheet import FeedUnit as FeedUnit
    from adm1opt.embedding.properties import SlurryProperties as SlurryProperties
    from adm1opt.embedding.resimulation import resimulate as resimulate
    from adm1opt.embedding.snapshot import Snapshot as Snapshot
    from adm1opt.embedding.surrogate import Surrogate as Surrogate
    from adm1opt.errors import InputError as InputError
    from adm1opt.errors import SolverError as SolverError
    from adm1opt.estimation.estimate import Estimate as Estimate
    from adm1opt.estimation.gaussian import Gaussian as Gaussian
    from adm1opt.estimation.inspection import check as check
    from adm1opt.estimation.problem import Problem as Problem
    from adm1opt.filters.ukf import UKF as UKF
    from adm1opt.filters.ukf import UKFSmoother as UKFSmoother
    from adm1opt.hybrid.batches import Batch as Batch
    from adm1opt.hybrid.digester import learn as learn
    from adm1opt.hybrid.model import Hybrid as Hybrid
    from adm1opt.hybrid.solution import network_of_time as network_of_time
    from adm1opt.methods import resume as resume
    from adm1opt.networks.fit import PINNFit as PINNFit
    from adm1opt.networks.observer import Observer as Observer
    from adm1opt.networks.pinn import PINN as PINN
    from adm1opt.networks.projection import Projection as Projection
    from adm1opt.nlp.factory import Ipopt as Ipopt
    from adm1opt.online.following import follow as follow
    from adm1opt.online.now import Now as Now
    from adm1opt.online.run import Run as Run
    from adm1opt.plant.drafting import draft as draft
    from adm1opt.plant.events import Readings as Readings
    from adm1opt.plant.events import Schedule as Schedule
    from adm1opt.plant.log import Log as Log
    from adm1opt.plant.plant import Plant as Plant
    from adm1opt.reconciliation.reconcile import reconcile as reconcile
    from adm1opt.reconciliation.reconcile import report as report
    from adm1opt.reconciliation.result import Reconciliation as Reconciliation
    from adm1opt.simulation.model import Instrument as Instrument
    from adm1opt.simulation.model import Model as Model
    from adm1opt.simulation.model import Parameter as Parameter
    from adm1opt.simulation.run import simulate as simulate
    from adm1opt.simulation.run import steady_state as steady_state
    from adm1opt.studies.design import Study as Study
    from adm1opt.studies.result import StudyResult as StudyResult
    from adm1opt.studies.running import study as study
    from adm1opt.twins.generate import Twin as Twin
    from adm1opt.twins.generate import example_plant as example_plant
    from adm1opt.twins.generate import twin as twin
    from adm1opt.twins.score import nrmse as nrmse
    from adm1opt.twins.score import score as score
    from adm1opt.twins.split import Split as Split

_EXPORTS = {
    "collocation.estimator": ("Collocation",),
    "collocation.mhe": ("MHE",),
    "core.dae": ("Dae", "Equations"),
    "core.species": ("STATES",),
    "core.terms": ("Formula", "Network", "Term"),
    "embedding.flowsheet": ("DigesterUnit", "FeedUnit"),
    "embedding.properties": ("SlurryProperties",),
    "embedding.resimulation": ("resimulate",),
    "embedding.snapshot": ("Snapshot",),
    "embedding.surrogate": ("Surrogate",),
    "errors": ("InputError", "SolverError"),
    "estimation.estimate": ("Estimate",),
    "estimation.gaussian": ("Gaussian",),
    "estimation.inspection": ("check",),
    "estimation.problem": ("Problem",),
    "filters.ukf": ("UKF", "UKFSmoother"),
    "hybrid.batches": ("Batch",),
    "hybrid.digester": ("learn",),
    "hybrid.model": ("Hybrid",),
    "hybrid.solution": ("network_of_time",),
    "methods": ("resume",),
    "networks.fit": ("PINNFit",),
    "networks.observer": ("Observer",),
    "networks.pinn": ("PINN",),
    "networks.projection": ("Projection",),
    "nlp.factory": ("Ipopt",),
    "online.following": ("follow",),
    "online.now": ("Now",),
    "online.run": ("Run",),
    "plant.drafting": ("draft",),
    "plant.events": ("Readings", "Schedule"),
    "plant.log": ("Log",),
    "plant.plant": ("Plant",),
    "reconciliation.reconcile": ("reconcile", "report"),
    "reconciliation.result": ("Reconciliation",),
    "simulation.model": ("Instrument", "Model", "Parameter"),
    "simulation.run": ("simulate", "steady_state"),
    "studies.design": ("Study",),
    "studies.result": ("StudyResult",),
    "studies.running": ("study",),
    "twins.generate": ("Twin", "example_plant", "twin"),
    "twins.score": ("nrmse", "score"),
    "twins.split": ("Split",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
# name: the extra that brings its libraries, what to call it, and those libraries
_EXTRAS = {
    **dict.fromkeys(("Observer", "PINN", "PINNFit", "Projection"), ("torch", "a neural network", "torch")),
    "Surrogate": ("omlt", "a surrogate", "omlt", "onnx", "onnxruntime"),
    **dict.fromkeys(("DigesterUnit", "FeedUnit", "SlurryProperties"), ("idaes", "a flowsheet", "idaes")),
}
__all__ = sorted(name for name in _HOMES if all(map(find_spec, _EXTRAS.get(name, ())[2:])))  # those that can be had


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adm1opt' has no attribute {name!r}")
    if name in _EXTRAS:
        require(*_EXTRAS[name])
    return getattr(importlib.import_module(f"adm1opt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
