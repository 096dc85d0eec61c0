"""The observer's network, what is stored of a trained one, and the checks that it suits a plant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from adm1opt.arrays import Array, Float
from adm1opt.digester.migration import is_released_layout
from adm1opt.errors import InputError
from adm1opt.estimators.observer.features import Scales
from adm1opt.inference.model import Model
from adm1opt.inference.records import check_axis_names
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import has_pressure, migrate_pressure, pressure_bar
from adm1opt.twins.scenarios import usual_flows

Labels = Float[Tensor, "series rows targets"]

# The widths of the layers.
_EMBEDDING = 128
LSTM_CELLS = 160
_HEAD = 256


class ObserverNetwork(nn.Module):
    """An LSTM (Hochreiter and Schmidhuber 1997, Neural Comput. 9) between two small perceptrons.

    The names of its layers are part of the file format.
    """

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.first = nn.Linear(scales.inputs.shape[1], _EMBEDDING)
        self.second = nn.Linear(_EMBEDDING, _EMBEDDING)
        self.memory = nn.LSTM(_EMBEDDING, LSTM_CELLS, batch_first=True)
        self.head = nn.Linear(_EMBEDDING + LSTM_CELLS, _HEAD)
        self.last = nn.Linear(_HEAD, 2 * scales.labels.shape[1])
        # The cells begin with time constants from a day to months (Tallec and Ollivier 2018, Can recurrent neural
        # networks warp time?, ICLR).
        with torch.no_grad():
            input_bias, forget_bias, _, _ = self.memory.bias_hh_l0.view(4, LSTM_CELLS)
            forget_bias[:] = torch.linspace(0.5, 5, LSTM_CELLS)
            input_bias[:] = -forget_bias / 2
            self.last.weight.mul_(0.1)
        self.float()

    def forward(
        self, inputs: Float[Tensor, "series intervals inputs"], cells: Any = None, rows: slice = slice(None)
    ) -> tuple[Labels, Labels, Any]:
        """Return the labels' means and log scales at the intervals `rows`, and the LSTM's state after all intervals."""
        embedded = self.first(inputs)
        embedded = embedded + self.second(nn.functional.silu(embedded))
        recurrent, cells = self.memory(embedded, cells)
        hidden = nn.functional.silu(self.head(torch.cat([embedded[:, rows], recurrent[:, rows]], dim=2)))
        mean, log_scale = self.last(hidden).chunk(2, dim=2)
        return mean, log_scale.clamp(-7, 3), cells

    def copy_weights(self) -> dict[str, Float[Array, "..."]]:
        """Return the weights as NumPy arrays, by name."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}


@dataclass(frozen=True, eq=False)
class TrainedObserver:
    """A trained observer as plain data.

    Attributes:
        fingerprint: the `plant_fingerprint` of the plant that it was trained for.
        scales: those of its inputs and labels.
        weights: those of its `ObserverNetwork`, by name.
        inflation: the factor on each label's scale that makes it a standard deviation on the validation series.
        correlation: between the errors of the point's entries on those series.
        provenance: how it was trained.
        pressure: in the headspace of its twins, in bar. Files of format 1 have none, and mean PyADM1ODE's.
        names: those along the axes of its model's arrays. Files of format 1 have none.
    """

    fingerprint: Mapping[str, str]
    scales: Scales
    weights: Mapping[str, Float[Array, "..."]]
    inflation: Float[Array, "targets"]
    correlation: Float[Array, "point point"]
    provenance: Mapping[str, Any]
    pressure: float | None = None
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def build_module(self) -> ObserverNetwork:
        """Build the torch module. Raise `ValueError` if the weights do not fit it."""
        with torch.random.fork_rng(devices=[]):
            module = ObserverNetwork(self.scales)
        try:
            module.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        except RuntimeError as error:
            raise ValueError("the weights do not fit the network") from error
        return module

    def check_plant(self, plant: Plant) -> None:
        """Raise `InputError` unless this is the plant that it was trained for."""
        given = plant_fingerprint(plant.without_default_doubts() if is_released_layout(self.names) else plant)
        if changed := [key for key in {**self.fingerprint, **given} if self.fingerprint.get(key) != given.get(key)]:
            raise InputError(
                f"{plant.source}: the observer was trained for a plant with other {changed[0]}; train another"
            )
        bar = self.pressure or pressure_bar(migrate_pressure(plant.updated(digester={"pressure_bar": None})))
        if not has_pressure(self.match_pressure(plant), bar):
            raise InputError(f"{plant.source}: the observer was trained for a pressure_bar of {bar:.4g}; train another")

    def check_model(self, plant: Plant, model: Model) -> None:
        """Raise `InputError` unless a model of its plant is laid out as the network's arrays are.

        Feeds and sensors go by position, so they may have been renamed since the training.
        """
        owners = (*self.names.get("controls", ()), *self.names.get("instruments", ()))
        renamed = dict(zip(owners, (*plant.feeds, *plant.sensors), strict=False))
        expected = {
            **self.names,
            **{
                axis: [_rename_owner(name, renamed) for name in self.names[axis]]
                for axis in self.names.keys() & {"point", "logarithms"}
            },
            "controls": list(plant.feeds),
            "instruments": [*plant.sensors, *(sensor.name for sensor in model.instruments if not sensor.logged)],
        }
        check_axis_names(expected, model, "the observer")
        if (targets := len(model.point_names) + len(model.output_names)) != len(self.inflation):
            raise InputError(f"the observer estimates {len(self.inflation)} quantities, and the model has {targets}")

    def match_pressure(self, plant: Plant) -> Plant:
        """Return a plant as this observer's training meant it."""
        return plant if self.pressure else migrate_pressure(plant)


def plant_fingerprint(plant: Plant) -> dict[str, str]:
    """Return all that shapes a plant's twins, except for the pressure, as texts to compare.

    The names of feeds and sensors do not count, nor does the log's form. Stored observers hold these texts.
    """
    feeds = plant.feeds.values()
    positions = {name: str(i) for owners in (plant.feeds, plant.sensors) for i, name in enumerate(owners)}
    # Other keys count only if they are set, so that a new key leaves old observers valid.
    figures = plant.first_tank.model_dump(include={"gas_reference_c", "convention"})
    figures |= plant.first_tank.model_dump(exclude_defaults=True, exclude={"pressure_bar"})
    parts = {
        "digester figures": sorted(figures.items()),
        "parameters": sorted(plant.parameters.items()),
        "substrates": [[f"{f.inlet[name]:.9g}" for name in sorted(f.inlet)] + [f.strength, f.level] for f in feeds],
        "feeds": [[feed.is_amount, feed.logged, feed.rel_std] for feed in feeds],
        "usual flows": [f"{flow:.9g}" for flow in usual_flows(plant)],
        "sensors": [
            [sensor.measures, sensor.std, sensor.rel_std, f"{plant.sensor_scale(name):.9g}", sensor.gain, sensor.offset]
            for name, sensor in plant.sensors.items()
        ],
        "unknowns": [
            tuple(_rename_owner(name, positions) for name in plant.unknowns),
            sorted((_rename_owner(name, positions), std) for name, std in plant.estimate.std.items()),
        ],
    }
    adjusted = [[feed.nitrogen, feed.speed] for feed in feeds]
    lasting = [[sensor.wander, sensor.memory] for sensor in plant.sensors.values() if sensor.wander]
    parts |= {"adjustments of feeds": adjusted} if any(pair != [1, 0] for pair in adjusted) else {}
    parts |= {"lasting errors": lasting} if lasting else {}
    return {key: repr(part) for key, part in parts.items()}


def _rename_owner(parameter: str, new_names: Mapping[str, str]) -> str:
    """Replace the feed or sensor in a name such as "maize.strength"."""
    owner, dot, kind = parameter.rpartition(".")
    return new_names.get(owner, owner) + dot + kind
