"""Times the files that exports.cc wrote in ONNX Runtime, beside one node of ONNX's own."""

import sys
import time
from pathlib import Path

import numpy
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

LENGTHS = [20, 200]


def bare_node(operator: str, width: int) -> bytes:
    rows = {"LSTM": 4, "GRU": 3}[operator] * width
    random = numpy.random.default_rng(1)
    shapes = {"w": (1, rows, width), "r": (1, rows, width), "b": (1, 2 * rows)}
    weights = [numpy_helper.from_array(random.normal(0, 0.1, shape).astype("float32"), name)
               for name, shape in shapes.items()]
    node = helper.make_node(operator, ["x", *shapes], ["y"], hidden_size=width)
    if operator == "GRU":
        node.attribute.append(helper.make_attribute("linear_before_reset", 1))
    value = helper.make_tensor_value_info
    graph = helper.make_graph([node], "bare", [value("x", TensorProto.FLOAT, ["time", 1, width])],
                              [value("y", TensorProto.FLOAT, None)], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def best_times(models: list[bytes], length: int) -> list[float]:
    """In microseconds, on one thread. The models take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(model, options) for model in models]
    inputs = [session.get_inputs()[0] for session in sessions]
    feeds = [{x.name: numpy.full([length, *x.shape[1:]], 0.5, "float32")} for x in inputs]
    best = [float("inf")] * len(models)
    for _ in range(300):
        for i, session in enumerate(sessions):
            start = time.perf_counter()
            session.run(None, feeds[i])
            best[i] = min(best[i], 1e6 * (time.perf_counter() - start))
    return best


def main() -> None:
    for path in sorted(Path(sys.argv[1]).glob("*-*-*.onnx")):
        operator, _, width = path.stem.split("-")
        for length in LENGTHS:
            models = [path.read_bytes(), bare_node(operator, int(width))]
            print(path.stem, length, *best_times(models, length))


if __name__ == "__main__":
    main()
