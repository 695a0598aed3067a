"""Mamba and Gated DeltaNet in plain PyTorch, for make_layer_fixture.py.

The authors' modules need a GPU. These are loops over one sequence that have the same parameters,
and start the same way.
"""

import math

import torch
from torch import nn
from torch.nn import functional as F


def time_step_bias(count):
    return torch.empty(count).uniform_(math.log(0.001), math.log(0.1)).exp().expm1().log()


def short_conv(channels, size, bias):
    return nn.Conv1d(channels, channels, size, padding=size - 1, groups=channels, bias=bias)


def mix(conv, x):
    return F.silu(conv(x.T).T[:len(x)])


class Mamba(nn.Module):
    def __init__(self, width, states=16, taps=4, expand=2, rank=None, conv_bias=True, bias=False):
        super().__init__()
        inner, rank = expand * width, rank or math.ceil(width / 16)
        self.sizes = [rank, states, states]
        self.in_proj = nn.Linear(width, 2 * inner, bias)
        self.conv1d = short_conv(inner, taps, conv_bias)
        self.x_proj = nn.Linear(inner, sum(self.sizes), False)
        self.dt_proj = nn.Linear(rank, inner)
        self.dt_proj.bias.data = time_step_bias(inner)
        self.A_log = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.out_proj = nn.Linear(inner, width, bias)

    def forward(self, x):
        u, gate = self.in_proj(x).chunk(2, 1)
        u = mix(self.conv1d, u)
        narrow, b, c = self.x_proj(u).split(self.sizes, 1)
        dt = F.softplus(self.dt_proj(narrow))
        h, y = torch.zeros_like(self.A_log), []
        for t in range(len(x)):
            h = h * (-dt[t, :, None] * self.A_log.exp()).exp() + torch.outer(dt[t] * u[t], b[t])
            y.append(h @ c[t])
        return self.out_proj((torch.stack(y) + self.D * u) * F.silu(gate))


class GatedDeltaNet(nn.Module):
    def __init__(self, width, heads, size, value_heads, value_size, gate=True, most=1, taps=4,
                 conv_bias=False, eps=1e-5):
        super().__init__()
        self.size, self.repeats, self.most = size, value_heads // heads, most
        widths = dict(q=heads * size, k=heads * size, v=value_heads * value_size)
        for name, outputs in (widths | dict(a=value_heads, b=value_heads)).items():
            self.add_module(f"{name}_proj", nn.Linear(width, outputs, False))
        self.A_log = nn.Parameter((16 * torch.rand(value_heads)).log())
        self.dt_bias = nn.Parameter(time_step_bias(value_heads))
        for name, channels in widths.items():
            self.add_module(f"{name}_conv1d", short_conv(channels, taps, conv_bias))
        self.g_proj = nn.Linear(width, widths["v"], False) if gate else None
        self.o_norm = nn.RMSNorm(value_size, eps)
        self.o_proj = nn.Linear(widths["v"], width, False)

    def directions(self, x):
        x = x.unflatten(1, (-1, self.size)).repeat_interleave(self.repeats, 1)
        return x / (x.square().sum(2, True) + 1e-6).sqrt()

    def forward(self, x):
        q = self.directions(mix(self.q_conv1d, self.q_proj(x))) / math.sqrt(self.size)
        k = self.directions(mix(self.k_conv1d, self.k_proj(x)))
        v = mix(self.v_conv1d, self.v_proj(x)).unflatten(1, (len(self.A_log), -1))
        alpha = (-self.A_log.exp() * F.softplus(self.a_proj(x) + self.dt_bias)).exp()
        beta = self.most * self.b_proj(x).sigmoid()
        s, y = x.new_zeros(v.shape[1], self.size, v.shape[2]), []
        for t in range(len(x)):
            key = (beta[t, :, None] * k[t])[:, :, None]
            erase = torch.eye(self.size) - key @ k[t, :, None]
            s = alpha[t, :, None, None] * erase @ s + key @ v[t, :, None]
            y.append((q[t, :, None] @ s)[:, 0])
        y = self.o_norm(torch.stack(y)).flatten(1)
        return self.o_proj(y * F.silu(self.g_proj(x)) if self.g_proj else y)
