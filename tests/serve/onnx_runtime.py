"""Checks that ONNX Runtime gives Lode's values for what write_exports put in a folder."""

import pathlib
import sys

import numpy as np
import onnxruntime

TOLERANCE = 1e-4
DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def run_in_pushes(session, inputs):
    """Cuts the signals into pushes of one to five frames, and hands the state on."""
    names = [output.name for output in session.get_outputs()]
    state = {x.name: np.zeros([n if isinstance(n, int) else 0 for n in x.shape], DTYPES[x.type])
             for x in session.get_inputs() if x.name not in inputs}
    signals = [x.name for x in session.get_inputs() if x.shape[:1] == ["time0"]]
    rows = []
    first = 0
    while first < len(inputs[signals[0]]):
        last = first + 1 + len(rows) * 3 % 5
        feed = inputs | state | {name: inputs[name][first:last] for name in signals}
        results = dict(zip(names, session.run(None, feed)))
        state = {name: results.pop(f"next_{name}") for name in state}
        rows.append(results.values())
        first = last
    return [np.concatenate(parts) for parts in zip(*rows)]


def largest_error(model):
    """Over all the trials; relative where a value is above 1."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    errors = []
    for first in sorted(model.parent.glob(f"{model.stem}.*.output0.npy")):
        trial = str(first).removesuffix("output0.npy")
        inputs = {x.name: np.load(f"{trial}{x.name}.npy") for x in session.get_inputs()
                  if x.name.startswith("input")}
        streams = model.stem.endswith("-stream")
        results = run_in_pushes(session, inputs) if streams else session.run(None, inputs)
        for output, actual in zip(session.get_outputs(), results):
            wanted = np.load(f"{trial}{output.name}.npy")
            if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
                raise ValueError(f"{trial}{output.name}: {actual.shape}, and not {wanted.shape}")
            differ = (actual != wanted) & ~(np.isnan(actual) & np.isnan(wanted))
            gaps = np.abs(actual[differ] - wanted[differ]) / np.maximum(1, np.abs(wanted[differ]))
            errors.append(gaps.max(initial=0))
    return float(np.max(errors))


def main():
    onnxruntime.set_default_logger_severity(4)
    models = sorted(pathlib.Path(sys.argv[1]).glob("*.onnx"))
    passed = 0
    for model in models:
        try:
            error = largest_error(model)
            passed += error <= TOLERANCE
            verdict = f"{error:.1e}{'' if error <= TOLERANCE else '  FAILED'}"
        except Exception as failure:  # ONNX Runtime's share no narrower base.
            verdict = f"FAILED: {failure}"
        print(f"{model.stem:32} {verdict}", flush=True)
    print(f"{passed} of {len(models)} agree in ONNX Runtime {onnxruntime.__version__}")
    return 0 if models and passed == len(models) else 1


if __name__ == "__main__":
    sys.exit(main())
