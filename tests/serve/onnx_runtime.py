"""Checks that ONNX Runtime gives Lode's values for what write_exports put in a folder."""

import pathlib
import sys

import numpy as np
import onnxruntime

TOLERANCE = 1e-4


def largest_error(model: pathlib.Path) -> float:
    """Over all the trials; relative where a value is above 1."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    errors = []
    for first in sorted(model.parent.glob(f"{model.stem}.*.output0.npy")):
        trial = str(first).removesuffix("output0.npy")
        inputs = {x.name: np.load(f"{trial}{x.name}.npy") for x in session.get_inputs()}
        for output, actual in zip(session.get_outputs(), session.run(None, inputs)):
            wanted = np.load(f"{trial}{output.name}.npy")
            if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
                raise ValueError(f"{trial}{output.name}: {actual!r}, and not {wanted!r}")
            differ = actual != wanted
            gaps = np.abs(actual[differ] - wanted[differ]) / np.maximum(1, np.abs(wanted[differ]))
            errors.append(gaps.max(initial=0))
    return float(np.max(errors))


def main() -> int:
    onnxruntime.set_default_logger_severity(4)
    models = sorted(pathlib.Path(sys.argv[1]).glob("*.onnx"))
    passed = 0
    for model in models:
        try:
            error = largest_error(model)
            passed += error <= TOLERANCE
            print(f"{model.stem:28} {error:.1e}{'' if error <= TOLERANCE else '  FAILED'}")
        except Exception as failure:  # ONNX Runtime's share no narrower base.
            print(f"{model.stem:28} FAILED: {failure}")
    print(f"{passed} of {len(models)} agree in ONNX Runtime {onnxruntime.__version__}")
    return 0 if models and passed == len(models) else 1


if __name__ == "__main__":
    sys.exit(main())
