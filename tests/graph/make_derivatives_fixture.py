"""Writes testdata/derivatives.safetensors: PyTorch's higher derivatives through a ragged BiLSTM.

    python make_derivatives_fixture.py
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

LENGTHS = [3, 6, 1, 5]


def grad(output: Tensor, variables: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(output.sum(), variables, create_graph=True, materialize_grads=True)


def dot(left: tuple[Tensor, ...], right: list[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(left, right)]).sum()


def tangent(output: Tensor, variables: list[Tensor], directions: list[Tensor]) -> Tensor:
    """The gradient under a seed is linear in the seed, and its transpose is the Jacobian."""
    seed = torch.zeros_like(output, requires_grad=True)
    return grad(dot(grad(output * seed, variables), directions), [seed])[0]


def fixture() -> dict[str, Tensor]:
    model = nn.ModuleDict(
        {"lstm": nn.LSTM(3, 4, num_layers=2, bidirectional=True), "out": nn.Linear(8, 2)}
    )
    names, weights = map(list, zip(*model.named_parameters()))
    moves = [torch.randn_like(weight) for weight in weights]
    x = torch.randn(sum(LENGTHS), 3, requires_grad=True)
    v = torch.randn_like(x)
    states, _ = model["lstm"](pack_sequence(x.split(LENGTHS), enforce_sorted=False))
    y = (3 * model["out"](torch.cat(unpack_sequence(states)))).sin()

    (slope,) = grad(y, [x])
    (product,) = grad(slope * v, [x])
    penalty = (slope.norm(dim=1) - 1).square().mean()
    tensors = {
        "x": x,
        "v": v,
        "y": y,
        "gradient": slope,
        "tangent": tangent(y, [x], [v]),
        "tangent_of_weights": tangent(y, weights, moves),
        "hvp": product,
        "third": grad(product * v, [x])[0],
        "penalty_by_x": grad(penalty, [x])[0],
    }
    by_name = {
        "model": weights,
        "move": moves,
        "hvp_of_weights": grad(dot(grad(y, weights), moves), weights),
        "penalty": grad(penalty, weights),
    }
    for scope, values in by_name.items():
        tensors |= {f"{scope}.{name}": value for name, value in zip(names, values)}
    return {key: value.detach().clone().contiguous() for key, value in tensors.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    save_file(fixture(), Path(__file__).parent / "testdata/derivatives.safetensors")
