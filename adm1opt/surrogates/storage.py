"""A network's ONNX file. What ONNX has no field for is one JSON text, under the metadata key "adm1opt"."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx.checker import ValidationError, check_model
from onnx.shape_inference import InferenceError
from pydantic import BaseModel, model_validator

from adm1opt.errors import InputError
from adm1opt.files import StrPath, replace_atomically
from adm1opt.plant.pressure import migrate_plant
from adm1opt.schema.documents import Number, check_format, prefix_errors, read_bytes
from adm1opt.surrogates.graph import Graph

FORMAT = 2
_KEY = "adm1opt"
_MAX_BYTES = 50_000_000


class NetworkInput(BaseModel):
    """One input. `low` and `high` are its training range, and its `usual` value holds unless another is given."""

    unit: str = ""
    low: Number
    high: Number
    usual: Number | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range {self.low:g} to {self.high:g} is empty")
        return self


class NetworkMetadata(BaseModel, frozen=True):
    """All that a file says besides its graph.

    Attributes:
        inputs: the inputs, in the order of the graph's columns.
        outputs: the unit of each output, likewise.
        scaling: for what enters and leaves the bare network. There, it is `(value or its log − offset) / factor`.
        provenance: how, and with which versions, the network was made.
        errors: each output's error on unseen plans.
        snapshot: the digester at which a surrogate starts.
        zero: the date and time at which `t` is 0.
    """

    inputs: dict[str, NetworkInput]
    outputs: dict[str, str]
    scaling: dict[str, Any] = {}
    provenance: dict[str, Any] = {}
    errors: dict[str, float] = {}
    snapshot: dict[str, Any] | None = None
    zero: tuple[Any, ...] | None = None


def write_network(model: onnx.ModelProto, metadata: NetworkMetadata, path: StrPath) -> None:
    """Write a model with its metadata. Its other metadata keys are kept."""
    model = deepcopy(model)
    others = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, others | {_KEY: json.dumps({"format": FORMAT, **metadata.model_dump()})})
    with replace_atomically(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def read_network(
    path: StrPath, inputs: Mapping[str, Sequence[float]] | None, outputs: Sequence[str] | None
) -> tuple[onnx.ModelProto, NetworkMetadata]:
    """Read a file as `Surrogate.load` describes."""
    content = read_bytes(Path(path), _MAX_BYTES)
    try:
        model = onnx.load_model_from_string(content)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
        check_model(model, full_check=True)
    except (DecodeError, OSError, ValueError, ValidationError, InferenceError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path}: is not an ONNX file, or is damaged: {cause:.150}") from error
    with prefix_errors(path):
        shape = Graph(model).shape
        stored = next((json.loads(entry.value) for entry in model.metadata_props if entry.key == _KEY), None)
        if stored is None:
            metadata = _name_columns(inputs, outputs, shape)
        elif inputs is not None or outputs is not None:
            raise ValueError("names its own inputs and outputs, so give none")
        else:
            metadata = _migrate(stored)
        named = len(metadata.inputs), len(metadata.outputs)
        if named != shape:
            raise ValueError("has {} inputs and {} outputs, but {} and {} are named".format(*shape, *named))
    return model, metadata


def _migrate(stored: Any) -> NetworkMetadata:
    """Read metadata of any format. In format 1, a snapshot's plant is at PyADM1ODE's pressure."""
    version = stored.get("format") if isinstance(stored, dict) else None
    if version != 1:
        check_format(version, FORMAT)
    metadata = NetworkMetadata.model_validate(stored)
    if version == 1 and metadata.snapshot:
        metadata.snapshot["plant"] = migrate_plant(metadata.snapshot.get("plant", {})).to_dict()
    return metadata


def _name_columns(inputs: Any, outputs: Sequence[str] | None, shape: tuple[int, int]) -> NetworkMetadata:
    """Make the metadata for a user's own file, from the names and ranges that were given with it."""
    if not (isinstance(inputs, Mapping) and all(np.shape(pair) == (2,) for pair in inputs.values())):
        raise ValueError(
            f"does not say what it was trained on. Name its {shape[0]} inputs in order, with their ranges, as in "
            'inputs={"maize": (5, 20)}'
        )
    if outputs is None:
        outputs = [f"y{j}" for j in range(shape[1])]
    ranges = {name: {"low": low, "high": high} for name, (low, high) in inputs.items()}
    units = dict.fromkeys([outputs] if isinstance(outputs, str) else outputs, "")
    return NetworkMetadata.model_validate({"inputs": ranges, "outputs": units})
