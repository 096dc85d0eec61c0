"""Valid ONNX files of unusual shapes and types either give onnxruntime's results or are refused with a reason."""

import numpy as np
import pytest

import adm1opt as ao

onnx, onnxruntime = (pytest.importorskip(name) for name in ("onnx", "onnxruntime"))
pytest.importorskip("omlt")
node = onnx.helper.make_node
RANGES = {"a": (0, 1), "b": (0, 1)}
CONSTANTS = {
    "matrix": [[0.5, -1, 2], [1.5, 0.25, -0.75]],
    "column": [[0.5], [-1.25]],
    "pair": [0.5, -1.25],
    "triple": [1, -2, 0.5],
    "stack": [[[1], [2]]],
    "one": 0.75,
}
PRODUCT = node("MatMul", ["x", "pair"], ["h"])
HIDDEN = [node("MatMul", ["x", "matrix"], ["z"]), node("Tanh", ["z"], ["h"])]


def write(path, nodes, shape, kind=np.float32, result=None):
    def port(name, dtype, dimensions):
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return [onnx.helper.make_tensor_value_info(name, element, dimensions)]

    used = {name for step in nodes for name in step.input} & CONSTANTS.keys()
    constants = [onnx.numpy_helper.from_array(np.array(CONSTANTS[name], kind), name) for name in used]
    graph = onnx.helper.make_graph(nodes, "g", port("x", kind, ["n", 2]), port("y", result or kind, shape), constants)
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return path


@pytest.mark.parametrize(("kind", "tolerance"), [(np.float16, 5e-3), (np.float32, 1e-6), (np.float64, 1e-12)])
@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ([node("MatMul", ["x", "pair"], ["y"])], ["n"]),
        ([node("MatMul", ["x", "column"], ["y"])], ["n", 1]),
        ([PRODUCT, node("Add", ["h", "one"], ["s"]), node("Tanh", ["s"], ["y"])], ["n"]),
        ([*HIDDEN, node("MatMul", ["h", "triple"], ["y"])], ["n"]),
        ([node("MatMul", ["x", "column"], ["h"]), node("Add", ["h", "triple"], ["y"])], ["n", 3]),
    ],
    ids=["vector", "column", "after a vector", "last layer", "wider bias"],
)
def test_a_file_loads_saves_and_agrees_with_onnxruntime(tmp_path, nodes, shape, kind, tolerance):
    path = write(tmp_path / "given.onnx", nodes, shape, kind)
    ao.Surrogate.load(path, inputs=RANGES).save(tmp_path / "saved.onnx")
    x = np.random.default_rng(0).uniform(size=(5, 2)).astype(kind)
    (expected,) = onnxruntime.InferenceSession(str(path)).run(None, {"x": x})
    found = ao.Surrogate.load(tmp_path / "saved.onnx")(a=x[:, 0], b=x[:, 1])
    assert found.to_numpy() == pytest.approx(expected.reshape(5, -1).astype(float), abs=tolerance)


def test_a_file_may_give_another_type_than_it_takes(tmp_path):
    nodes = [PRODUCT, node("Cast", ["h"], ["y"], to=onnx.TensorProto.DOUBLE)]
    net = ao.Surrogate.load(write(tmp_path / "given.onnx", nodes, ["n"], result=np.float64), inputs=RANGES)
    net.save(tmp_path / "saved.onnx")
    assert net.precision is np.float32 and net(a=1, b=1).iloc[0, 0] == -0.75


@pytest.mark.parametrize(
    ("nodes", "shape", "kind", "message"),
    [
        ([node("MatMul", ["x", "pair"], ["y"])], ["n"], np.int64, "should be a tensor of float16"),
        ([node("MatMul", ["x", "stack"], ["y"])], [1, "n", 1], np.float32, "MatMul with weights of the shape"),
        ([node("Identity", ["pair"], ["y"])], [2], np.float32, "depends on no input"),
        ([PRODUCT, node("Concat", ["h", "h"], ["y"], axis=-1)], ["m"], np.float32, "mixes the rows"),
        ([PRODUCT, node("MatMul", ["h", "matrix"], ["y"])], [3], np.float32, "cannot be run on rows"),
    ],
)
def test_what_is_no_function_of_rows_is_refused(tmp_path, nodes, shape, kind, message):
    with pytest.raises(ao.InputError, match=rf"given\.onnx: .*{message}"):
        ao.Surrogate.load(write(tmp_path / "given.onnx", nodes, shape, kind), inputs=RANGES)
