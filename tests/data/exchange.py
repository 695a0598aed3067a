"""Checks safetensors and .npy both ways against the real Python libraries.

    bazel build //tests/data:copy_tensors
    python tests/data/exchange.py bazel-bin/tests/data/copy_tensors

It needs torch, numpy and safetensors. With --fixtures it also rewrites the files in testdata/.
"""

import argparse
import io
import itertools
import pathlib
import subprocess
import tempfile
import zlib

import numpy as np
import safetensors
import safetensors.torch
import torch

SHAPES = [(), (0,), (5,), (3, 0, 2), (7, 3), (2, 3, 4, 5), (1,) * 16]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "bool"]


def widened(name):
    """The dtype that Lode reads this one as."""
    if name in FLOATS:
        return "float64" if name == "float64" else "float32"
    return "int64"


def check_safetensors(program, folder):
    torch.manual_seed(0)
    tensors = {}
    for name, shape in itertools.product(FLOATS + INTEGERS + UNSIGNED, SHAPES):
        values = torch.randn(shape, dtype=torch.float64) * 50
        values = values if name in FLOATS else values.long()
        tensors[f'{name} "{shape}" 東'] = values.to(getattr(torch, name))
    every_pattern = torch.arange(-32768, 32768).to(torch.int16)
    tensors["float16 all"] = every_pattern.clone().view(torch.float16)
    tensors["bfloat16 all"] = every_pattern.clone().view(torch.bfloat16)
    metadata = {"format": "pt", "note": 'a "line"\n😀\x01'}
    theirs, ours = folder / "theirs.safetensors", folder / "ours.safetensors"
    safetensors.torch.save_file(tensors, theirs, metadata)
    subprocess.run([program, theirs, ours], check=True)

    copied = safetensors.torch.load_file(ours)
    assert copied.keys() == tensors.keys()
    for key, tensor in tensors.items():
        expected = tensor.to(getattr(torch, widened(key.split()[0])))
        torch.testing.assert_close(copied[key], expected, rtol=0, atol=0, equal_nan=True)
    with safetensors.safe_open(ours, "pt") as file:
        checksum = f"{zlib.crc32(ours.read_bytes()[50:]):08x}"
        own = {"lode.format_version": "1", "lode.checksum": checksum}
        assert file.metadata() == metadata | own
    return len(tensors)


def check_npy(program, folder):
    random = np.random.default_rng(0)
    names = [name for name in FLOATS + INTEGERS + UNSIGNED if name != "bfloat16"]
    cases = list(itertools.product(names, SHAPES, "<>", "CF"))
    theirs, ours = folder / "theirs.npy", folder / "ours.npy"
    for i, (name, shape, byte_order, order) in enumerate(cases):
        values = np.asarray(random.normal(size=shape) * 50)
        values = values if name in FLOATS else values.astype("int64")
        array = values.astype(np.dtype(name).newbyteorder(byte_order), order=order)
        with theirs.open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + i % 3, 0))
        subprocess.run([program, theirs, ours], check=True)
        expected = io.BytesIO()
        np.save(expected, array.astype(widened(name), order="C"))
        assert ours.read_bytes() == expected.getvalue(), (name, shape, byte_order, order)
    return len(cases)


def write_fixtures(folder):
    floats = torch.tensor([[0, -1.5, 2**-20], [49152, -torch.inf, torch.nan]])
    tensors = {name: floats.to(getattr(torch, name)) for name in FLOATS}
    for name in INTEGERS:
        tensors[name] = torch.tensor([-128, 0, 127], dtype=getattr(torch, name))
    (folder / "pytorch.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    counting = np.arange(12).reshape(2, 3, 2)
    np.save(folder / "float32.npy", counting.astype("float32"))
    np.save(folder / "fortran_big_endian_int16.npy", counting.astype(">i2", order="F"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built copy_tensors")
    parser.add_argument("--fixtures", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        tensors = check_safetensors(args.program, pathlib.Path(name))
        arrays = check_npy(args.program, pathlib.Path(name))
    print(f"safetensors {safetensors.__version__}: {tensors} tensors agree")
    print(f"numpy {np.__version__}: {arrays} arrays agree byte for byte")
    if args.fixtures:
        write_fixtures(pathlib.Path(__file__).parent / "testdata")


if __name__ == "__main__":
    main()
