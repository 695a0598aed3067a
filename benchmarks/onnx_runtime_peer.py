"""ONNX Runtime's side of the `infer` workload, with its own LSTM operator.

In int8 the model has been through its `quantize_dynamic`. Prints one line of JSON.
"""

import argparse
import json
import logging
import subprocess
import tempfile
from pathlib import Path

import numpy
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from treebank import Sentence, make_batches, read_treebank

WIDTH = 128


def tagger(words: int, tags: int, hidden: int) -> onnx.ModelProto:
    """From padded words [steps, sentences] and their lengths, to tags."""
    random = numpy.random.default_rng(1)
    shapes = {
        "table": (words, WIDTH),
        "from_input": (2, 4 * hidden, WIDTH),
        "from_hidden": (2, 4 * hidden, hidden),
        "biases": (2, 8 * hidden),
        "out": (2 * hidden, tags),
        "bias": (tags,),
    }
    constants = [
        numpy_helper.from_array(random.normal(0, 0.1, shape).astype("float32"), name)
        for name, shape in shapes.items()
    ] + [numpy_helper.from_array(numpy.array([-1, 2 * hidden]), "shape")]
    node = helper.make_node
    nodes = [
        node("Gather", ["table", "words"], ["x"]),
        node("LSTM", ["x", "from_input", "from_hidden", "biases", "lengths"], ["both"],
             direction="bidirectional", hidden_size=hidden),
        node("Transpose", ["both"], ["by_word"], perm=[0, 2, 1, 3]),
        node("Reshape", ["by_word", "shape"], ["rows"]),
        node("MatMul", ["rows", "out"], ["products"]),
        node("Add", ["products", "bias"], ["scores"]),
        node("ArgMax", ["scores"], ["tags"], axis=1, keepdims=0),
    ]
    value = helper.make_tensor_value_info
    inputs = [
        value("words", TensorProto.INT64, ["steps", "sentences"]),
        value("lengths", TensorProto.INT32, ["sentences"]),
    ]
    outputs = [value("tags", TensorProto.INT64, ["rows"])]
    graph = helper.make_graph(nodes, "tagger", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def as_line(batch: list[Sentence]) -> str:
    lengths = [len(sentence.words) for sentence in batch]
    words = [s.words[t] if t < len(s.words) else 0 for t in range(max(lengths)) for s in batch]
    return " ".join(map(str, [max(lengths), len(batch), *lengths, *words]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["infer"])
    parser.add_argument("--driver", required=True, help="the built peers/tagger_onnx_runtime.cpp")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--bucketed", action="store_true")
    parser.add_argument("--compiled", action="store_true", help="only for Lode's side")
    parser.add_argument("--precision", choices=["float32", "int8"], default="float32")
    parser.add_argument("--seconds", default="3")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    sentences, words, tags, _ = read_treebank(args.data)
    batches = make_batches(sentences, args.batch, lambda s: len(s.words), args.bucketed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tagger.onnx"
        model = tagger(words, tags, args.hidden)
        if args.precision == "int8":
            quantize_dynamic(model, path, op_types_to_quantize=["LSTM", "MatMul"])
        else:
            onnx.save(model, path)
        seconds = subprocess.check_output([args.driver, str(path), args.threads, args.seconds],
                                          input="\n".join(map(as_line, batches)), text=True)
    tokens = sum(len(sentence.words) for batch in batches for sentence in batch)
    print(json.dumps({"version": onnxruntime.__version__,
                      "tokens_per_second": round(tokens / float(seconds))}))


if __name__ == "__main__":
    main()
