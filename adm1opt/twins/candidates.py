"""The former home of `ScenarioSampler`."""

from adm1opt.twins.scenarios import ScenarioSampler as ScenarioSampler
