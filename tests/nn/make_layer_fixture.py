"""Writes testdata/layers.safetensors: PyTorch's layers, with their outputs and gradients.

Run it from this folder. For each layer it holds the state_dict under "<layer>.state.", the
gradients under "<layer>.grad.", and the mean and deviation of a wide layer's initial values.
"""

import torch
from matrix_layers import GatedDeltaNet, Mamba
from safetensors.torch import save_file
from torch import nn

LENGTHS = [3, 1, 5]
OTHER = [2, 4, 1]


def each(function, *parts):
    return torch.cat(list(map(function, *parts)))


def causal(x):
    return nn.Transformer.generate_square_subsequent_mask(len(x))


def on_picture(f, x, m):
    """Each row is 3 cells of 2 channels."""
    return f(x.reshape(-1, 3, 2).permute(2, 0, 1)).permute(1, 2, 0)


def on_bands(f, x, m):
    return f(x.reshape(-1, 3, 2))[0]


def within_rows(f, x, m):
    return f(x.reshape(-1, 3, 2).transpose(0, 1))[0].transpose(0, 1)


def layers(w):
    """For each name: the layer at width `w`, and how it runs on a sequence and its memory."""
    return {
        "conv": (nn.Conv1d(w, w + 1, 3, padding="same", dilation=2), lambda f, x, m: f(x.T).T),
        "causal_conv": (nn.Conv1d(w, w, 4, padding=3, bias=False),
                        lambda f, x, m: f(x.T).T[:len(x)]),
        "layer_norm": (nn.LayerNorm(w), lambda f, x, m: f(x)),
        "rms_norm": (nn.RMSNorm(w), lambda f, x, m: f(x)),
        "self": (nn.MultiheadAttention(w, 2), lambda f, x, m: f(x, x, x)[0]),
        "cross": (nn.MultiheadAttention(w, 3, bias=False, kdim=w - 1, vdim=w - 2),
                  lambda f, x, m: f(x, m[:, 1:], m[:, 2:])[0]),
        "encoder": (nn.TransformerEncoderLayer(w, 2, w + 3), lambda f, x, m: f(x)),
        "decoder": (nn.TransformerEncoderLayer(w, 3, w + 3, activation="gelu", norm_first=True),
                    lambda f, x, m: f(x, causal(x))),
        "grouped_conv": (nn.Conv1d(w, 2 * w, 3, padding=1, groups=w // 2),
                         lambda f, x, m: f(x.T).T),
        "group_norm": (nn.GroupNorm(2, w), lambda f, x, m: f(x)),
        "mamba": (Mamba(w), lambda f, x, m: f(x)),
        "other_mamba": (Mamba(w, states=3, taps=2, expand=1, rank=2, conv_bias=False, bias=True),
                        lambda f, x, m: f(x)),
        "delta": (GatedDeltaNet(w, w // 3, 3, w // 3, 6), lambda f, x, m: f(x)),
        "other_delta": (GatedDeltaNet(w, w // 3, 4, 2 * w // 3, 3, gate=False, most=2, taps=3,
                                      conv_bias=True, eps=0.01), lambda f, x, m: f(x)),
        "to_source": (nn.TransformerDecoderLayer(w, 2, w + 3), lambda f, x, m: f(x, m, causal(x))),
        "other_to_source": (nn.TransformerDecoderLayer(w, 3, w, activation="gelu", norm_first=True),
                            lambda f, x, m: f(x, m)),
        "conv2d": (nn.Conv2d(w // 3, w, (3, 2), (1, 2), 1, groups=2), on_picture),
        "transposed": (nn.ConvTranspose1d(w, 2 * w, 4, 2, 1, groups=2), lambda f, x, m: f(x.T).T),
        "transposed2d": (nn.ConvTranspose2d(w // 3, w, (2, 3), 2, (0, 1), (0, 1)), on_picture),
        "banded": (nn.LSTM(w // 3, w, 2, bidirectional=True), on_bands),
        "within_rows": (nn.GRU(w // 3, w, bidirectional=True), within_rows),
    }


def main():
    torch.manual_seed(0)
    x = torch.randn(sum(LENGTHS), 6, requires_grad=True)
    memory = torch.randn(sum(OTHER), 6)
    tensors = {"x": x.detach(), "memory": memory}
    order = {}
    wide = layers(192)
    for name, (layer, run) in layers(6).items():
        layer.eval()
        for parameter in layer.parameters():
            nn.init.normal_(parameter, std=0.5)
        y = each(lambda s, m: run(layer, s, m), x.split(LENGTHS), memory.split(OTHER))
        seed = torch.randn_like(y)
        names, parameters = zip(*layer.named_parameters())
        gradients = torch.autograd.grad(y, [x, *parameters], seed)
        tensors |= {f"{name}.y": y, f"{name}.seed": seed}
        tensors |= {f"{name}.state.{key}": value for key, value in layer.state_dict().items()}
        tensors |= {f"{name}.grad.{key}": value for key, value in zip(["x", *names], gradients)}
        tensors[f"{name}.start"] = torch.tensor(
            [[p.mean().item(), p.std().item()] for p in wide[name][0].parameters()])
        order[name] = " ".join(layer.state_dict())
    save_file({key: value.detach().contiguous() for key, value in tensors.items()},
              "testdata/layers.safetensors", order)


if __name__ == "__main__":
    main()
