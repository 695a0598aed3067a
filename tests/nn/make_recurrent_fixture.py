"""Writes testdata/recurrent.safetensors: PyTorch's weights, outputs and gradients for taggers.

    python make_recurrent_fixture.py
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

LENGTHS = [3, 6, 1, 5]
LAYERS = {
    "lstm": lambda: nn.LSTM(3, 5, num_layers=2, bidirectional=True),
    "gru": lambda: nn.GRU(3, 5, num_layers=2, bidirectional=True),
    "rnn": lambda: nn.RNN(3, 5, num_layers=2, bidirectional=True),
    "relu": lambda: nn.RNN(3, 5, num_layers=2, bidirectional=True, nonlinearity="relu", bias=False),
}


def case(name):
    model = nn.ModuleDict(
        {"embed": nn.Embedding(7, 3), "layer": LAYERS[name](), "out": nn.Linear(10, 2)}
    )
    ids = torch.randint(7, (sum(LENGTHS),))
    h = torch.randn(4, len(LENGTHS), 5, requires_grad=True)
    c = torch.randn(4, len(LENGTHS), 5, requires_grad=True)
    packed = pack_sequence(model["embed"](ids).split(LENGTHS), enforce_sorted=False)
    y, last = model["layer"](packed, (h, c) if name == "lstm" else h)
    scores = model["out"](torch.cat(unpack_sequence(y)))
    last = torch.cat(last) if name == "lstm" else last
    (scores.square().sum() + last.tanh().sum()).backward()
    tensors = {"ids": ids, "h": h, "c": c, "scores": scores, "last": last, "grad.h": h.grad}
    tensors |= {f"model.{key}": value for key, value in model.state_dict().items()}
    tensors |= {f"grad.{key}": value.grad for key, value in model.named_parameters()}
    return {f"{name}.{key}": value.detach().clone().contiguous() for key, value in tensors.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    everything = {key: value for name in LAYERS for key, value in case(name).items()}
    save_file(everything, Path(__file__).parent / "testdata/recurrent.safetensors")
