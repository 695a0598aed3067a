"""PyTorch's side of the workloads that are stacks of equal layers.

    python torch_stacks.py NAME [--threads N] [--infer]

Prints one line of JSON.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torch_timing import report, start

WIDTH, FEED_FORWARD, HEADS, KEY_HEADS, WORDS = 128, 352, 4, 2, 1024
HEAD = WIDTH // HEADS


@dataclass
class Workload:
    predict: Callable[[], Tensor]
    loss: Callable[[Tensor], Tensor]
    optimizer: torch.optim.Optimizer
    tokens: int


class LlamaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KEY_HEADS * HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, FEED_FORWARD, bias=False) for _ in range(2))
        self.down = nn.Linear(FEED_FORWARD, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotate(heads: Tensor) -> Tensor:
            a, b = heads.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        h = self.before(x)
        q, k, v = (f(h).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.between(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def llama(sequences: int, length: int) -> Workload:
    embed, norm = nn.Embedding(WORDS, WIDTH), nn.RMSNorm(WIDTH, 1e-5)
    nn.init.normal_(embed.weight, std=0.02)
    blocks = [LlamaBlock() for _ in range(4)]
    words, targets = torch.randint(WORDS, (2, sequences, length))
    rates = 1e4 ** (-torch.arange(0, HEAD, 2) / HEAD)

    def predict() -> Tensor:
        angles = torch.arange(words.shape[1])[:, None] * rates
        x, cos, sin = embed(words), angles.cos(), angles.sin()
        for block in blocks:
            x = block(x, cos, sin)
        return F.linear(norm(x), embed.weight)

    def loss(scores: Tensor) -> Tensor:
        return F.cross_entropy(scores.flatten(0, 1), targets.flatten())

    adamw = torch.optim.AdamW(nn.ModuleList([embed, norm, *blocks]).parameters(), 1e-4, fused=True)
    return Workload(predict, loss, adamw, words.numel())


def regression(layers: list[nn.Module], predict: Callable[[], Tensor], target: Tensor) -> Workload:
    adam = torch.optim.Adam(nn.ModuleList(layers).parameters(), fused=True)
    return Workload(predict, lambda y: F.mse_loss(y, target), adam, target[..., 0].numel())


def gates() -> Workload:
    layers = [nn.Linear(16, 16) for _ in range(8)]
    rows, target = torch.randn(2, 8, 8192, 16)

    def predict() -> Tensor:
        x = rows
        for a, b in zip(layers[::2], layers[1::2]):
            x = x + a(x).tanh() * b(x).sigmoid()
        return x

    return regression(layers, predict, target)


def small_lstm() -> Workload:
    lstm, out = nn.LSTM(1, 40, num_layers=2), nn.Linear(40, 1)
    x, target = torch.randn(2, 512, 32, 1)
    return regression([lstm, out], lambda: out(lstm(x)[0]), target)


MODELS: dict[str, Callable[[], Workload]] = {
    "llama": lambda: llama(16, 128),
    "llama-long": lambda: llama(2, 1024),
    "gates": gates,
    "lstm-small": small_lstm,
}


def main() -> None:
    args = start(__doc__, MODELS)
    workload = MODELS[args.name]()

    def train() -> None:
        workload.optimizer.zero_grad()
        workload.loss(workload.predict()).backward()
        workload.optimizer.step()

    report(args, [workload.predict if args.infer else train], workload.tokens, "eager")


if __name__ == "__main__":
    main()
