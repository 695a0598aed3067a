"""A host in Python: runs a saved model of token ids on one ragged batch, with only `ctypes`.

    python3 ctypes_host.py liblode_c.so model.safetensors '[[4, 8, 15], [], [16]]'

Prints the first output's elements as JSON, a list for each sequence.
"""

import json
import math
import os
import sys
from ctypes import CDLL, POINTER, Structure, c_char_p, c_double, c_float, c_int64, c_void_p, cast
from itertools import accumulate, pairwise
from typing import Any

ELEMENTS: tuple[Any, ...] = (c_float, c_double, c_int64)  # By dtype.


class Tensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("dtype", c_int64),
        ("rank", c_int64),
        ("shape", POINTER(c_int64)),
        ("levels", c_int64),
        ("sequences", c_int64),
        ("lengths", POINTER(c_int64)),
    ]


def open_library(path: str) -> CDLL:
    lode = CDLL(path)
    lode.lode_last_error.restype = c_char_p

    def check(result: Any, *_: Any) -> Any:
        if not result:
            raise RuntimeError(lode.lode_last_error().decode(errors="replace"))
        return result

    def declare(function: Any, result: Any, *arguments: Any) -> None:
        function.restype, function.argtypes = result, arguments
        if result is not None:
            function.errcheck = check

    declare(lode.lode_model_load, c_void_p, c_char_p)
    declare(lode.lode_model_free, None, c_void_p)
    declare(lode.lode_model_run, c_void_p, c_void_p, POINTER(Tensor), c_int64)
    declare(lode.lode_result_output, POINTER(Tensor), c_void_p, c_int64)
    declare(lode.lode_result_free, None, c_void_p)
    return lode


def array(values: list[int]) -> Any:
    return (c_int64 * len(values))(*values)


def run(lode: CDLL, model: int, batch: list[list[int]]) -> list[list[float]]:
    ids = array([token for sequence in batch for token in sequence])
    lengths = array([len(sequence) for sequence in batch])
    x = Tensor(cast(ids, c_void_p), 2, 1, array([len(ids)]), 1, len(batch), lengths)
    result = lode.lode_model_run(model, x, 1)
    try:
        y = lode.lode_result_output(result, 0).contents
        values: Any = cast(y.data, POINTER(ELEMENTS[y.dtype]))
        width = math.prod(y.shape[1:y.rank])
        rows = y.lengths[:y.sequences] if y.levels else [1] * y.shape[0]
        return [values[a * width:b * width] for a, b in pairwise(accumulate(rows, initial=0))]
    finally:
        lode.lode_result_free(result)


def main() -> None:
    library, path, batch = sys.argv[1:]
    lode = open_library(library)
    model = lode.lode_model_load(os.fsencode(path))
    print(json.dumps(run(lode, model, json.loads(batch))))
    lode.lode_model_free(model)


if __name__ == "__main__":
    main()
