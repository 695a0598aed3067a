"""Checks that PyTorch loads Lode's layers with strict=True, and gives the same outputs.

bazel build //tests/nn:save_layers
python tests/nn/load_in_pytorch.py bazel-bin/tests/nn/save_layers
"""

import subprocess
import sys
import tempfile

import torch
from safetensors.torch import load_file
from torch import nn

DEEP = {"num_layers": 2, "bidirectional": True}
LAYERS = {
    "linear": (nn.Linear(6, 4), lambda f, x: f(x)),
    "rnn": (nn.RNN(6, 4, **DEEP), lambda f, x: f(x)[0]),
    "lstm": (nn.LSTM(6, 4, **DEEP), lambda f, x: f(x)[0]),
    "gru": (nn.GRU(6, 4, **DEEP), lambda f, x: f(x)[0]),
    "conv": (nn.Conv1d(6, 4, 3, padding="same"), lambda f, x: f(x.T).T),
    "norm": (nn.LayerNorm(6), lambda f, x: f(x)),
    "attention": (nn.MultiheadAttention(6, 2), lambda f, x: f(x, x, x)[0]),
}

model = nn.ModuleDict({"embed": nn.Embedding(9, 6)} | {k: v[0] for k, v in LAYERS.items()})
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.argv[1], f"{folder}/model", f"{folder}/outputs"], check=True)
    model.load_state_dict(load_file(f"{folder}/model"), strict=True)
    outputs = load_file(f"{folder}/outputs")
x = model["embed"](torch.tensor([3, 1, 4, 1, 5]))
for name, (layer, run) in LAYERS.items():
    torch.testing.assert_close(outputs[name], run(layer, x))
    print(name, "matches")
