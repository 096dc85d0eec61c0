"""A network's ONNX file. What ONNX has no field for is one JSON text, under the metadata key "adm1opt"."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from pydantic import BaseModel, ConfigDict, model_validator

from adm1opt.errors import InputError
from adm1opt.files import StrPath, replace_atomically
from adm1opt.plant.pressure import migrate_plant
from adm1opt.schema.documents import Number, check_format, prefix_errors, read_bytes
from adm1opt.surrogates.graph import Graph

FORMAT = 2
_KEY = "adm1opt"
_MOST_BYTES = 50_000_000


class Input(BaseModel):
    """`low` and `high` are the training range. The `usual` value holds unless another is given."""

    unit: str = ""
    low: Number
    high: Number
    usual: Number | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range {self.low:g} to {self.high:g} is empty")
        return self


class Label(BaseModel):
    """All that a file says besides its graph.

    Attributes:
        outputs: the unit of each.
        scaling: for what enters and leaves the bare network: it is `(value or its log − offset) / factor`.
        errors: of each output on unseen plans.
        snapshot, zero: the digester at which a surrogate starts, and the time at which `t` is 0.
    """

    model_config = ConfigDict(frozen=True)

    inputs: dict[str, Input]
    outputs: dict[str, str]
    scaling: dict[str, Any] = {}
    provenance: dict[str, Any] = {}
    errors: dict[str, float] = {}
    snapshot: dict[str, Any] | None = None
    zero: tuple[Any, ...] | None = None


def write(model: onnx.ModelProto, label: Label, path: StrPath) -> None:
    labelled = onnx.ModelProto()
    labelled.CopyFrom(model)
    others = {own.key: own.value for own in model.metadata_props}
    onnx.helper.set_model_props(labelled, others | {_KEY: json.dumps({"format": FORMAT, **label.model_dump()})})
    with replace_atomically(path) as scratch:
        scratch.write_bytes(labelled.SerializeToString())


def read(
    path: StrPath, inputs: Mapping[str, Sequence[float]] | None, outputs: Sequence[str] | None
) -> tuple[onnx.ModelProto, Label]:
    """`inputs` and `outputs` label a file that has no label."""
    content = read_bytes(Path(path), _MOST_BYTES)
    try:
        model = onnx.load_model_from_string(content)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
        onnx.checker.check_model(model, full_check=True)
    except (
        DecodeError,
        OSError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path}: is not an ONNX file, or is damaged: {cause:.150}") from error
    with prefix_errors(path):
        graph = Graph.of(model)
        stored = next((json.loads(own.value) for own in model.metadata_props if own.key == _KEY), None)
        with np.errstate(all="ignore"):
            widths = graph.width, graph(np.ones((1, graph.width))).shape[1]
        if stored is None:
            label = _given(inputs, outputs, *widths)
        elif inputs is not None or outputs is not None:
            raise ValueError("names its own inputs and outputs, so give none")
        else:
            label = _migrate(stored)
        if (named := (len(label.inputs), len(label.outputs))) != widths:
            raise ValueError("has {} inputs and {} outputs, but {} and {} are named".format(*widths, *named))
    return model, label


def _migrate(stored: Any) -> Label:
    """Read a label of any format. In format 1, a snapshot's plant is at PyADM1ODE's pressure."""
    if (version := stored.get("format") if isinstance(stored, dict) else None) != 1:
        check_format(version, FORMAT)
    label = Label.model_validate(stored)
    if version == 1 and label.snapshot:
        label.snapshot["plant"] = migrate_plant(label.snapshot.get("plant", {})).to_dict()
    return label


def _given(inputs: Mapping[str, Sequence[float]] | None, outputs: Sequence[str] | None, *widths: int) -> Label:
    if not (isinstance(inputs, Mapping) and all(np.shape(own) == (2,) for own in inputs.values())):
        raise ValueError(
            f"does not say what it was trained on. Name its {widths[0]} inputs in order, with their ranges, as in "
            'inputs={"maize": (5, 20)}'
        )
    names = (
        [f"y{j}" for j in range(widths[1])] if outputs is None else [outputs] if isinstance(outputs, str) else outputs
    )
    ranges = {name: {"low": low, "high": high} for name, (low, high) in inputs.items()}
    return Label.model_validate({"inputs": ranges, "outputs": dict.fromkeys(names, "")})
