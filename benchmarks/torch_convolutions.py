"""PyTorch's side of the workloads that convolve.

    python torch_convolutions.py NAME [--threads N] [--infer]

Prints one JSON line for each layout: `Conv1d` on [batch, channels, time], and `Conv2d` with the
channels last, which oneDNN need not reorder. Tokens a second count real input rows only.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torch_timing import report, start

Step = Callable[[], object]


class Layout:
    """Makes layers and inputs of one layout. Either way, time is the last axis."""

    def __init__(self, channels_last: bool) -> None:
        self.last = channels_last

    def conv(self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0,
             dilation: int = 1, groups: int = 1) -> nn.Module:
        if not self.last:
            return nn.Conv1d(inputs, outputs, size, stride, padding, dilation, groups)
        conv = nn.Conv2d(inputs, outputs, (1, size), (1, stride), (0, padding), (1, dilation),
                         groups)
        return conv.to(memory_format=torch.channels_last)

    def norm(self, channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels) if self.last else nn.BatchNorm1d(channels)

    def noise(self, batch: int, channels: int, length: int) -> Tensor:
        if self.last:
            return torch.randn(batch, 1, length, channels).permute(0, 3, 1, 2)
        return torch.randn(batch, channels, length)


def trainer(model: nn.Module, most_norm: float = 0) -> Callable[[Callable[[], Tensor]], None]:
    adam = torch.optim.Adam(model.parameters(), fused=True)

    def step(loss: Callable[[], Tensor]) -> None:
        adam.zero_grad()
        loss().backward()
        if most_norm:
            nn.utils.clip_grad_norm_(model.parameters(), most_norm)
        adam.step()

    return step


def wavenet(at: Layout, infer: bool, gated: bool) -> tuple[list[Step], int]:
    first, last = at.conv(1, 16, 1), at.conv(16, 1, 1)
    convs = [at.conv(16, 32 if gated else 16, 3, dilation=2**i) for i in range(10)]
    mixes = [at.conv(16, 16, 1) for _ in convs]
    dry, wet = at.noise(8, 1, 8192), at.noise(8, 1, 8192)

    def predict() -> Tensor:
        x = first(dry)
        for i, (conv, mix) in enumerate(zip(convs, mixes)):
            y = conv(F.pad(x, (2 << i, 0)))
            if gated:
                value, gate = y.chunk(2, 1)
                x = x + mix(value.tanh() * gate.sigmoid())
            else:
                x = x + mix(y.tanh())
        return last(x)

    def loss() -> Tensor:
        return F.mse_loss(predict(), wet)

    if infer:
        return [predict], dry.numel()
    return [partial(trainer(nn.ModuleList([first, last, *convs, *mixes])), loss)], dry.numel()


def recogniser(at: Layout, infer: bool) -> tuple[list[Step], int]:
    def block(inputs: int, size: int, stride: int) -> list[nn.Module]:
        conv = at.conv(inputs, 192, size, stride, size // 2)
        return [conv, at.norm(192), nn.ReLU(), nn.Dropout(0.1)]

    down = nn.Sequential(*block(40, 5, 2), *block(192, 5, 2))
    blocks = [
        nn.Sequential(at.conv(192, 192, 9, padding=4, groups=192), *block(192, 1, 1))
        for _ in range(4)
    ]
    gru, out = nn.GRU(192, 192), nn.Linear(192, 100)

    def predict(frames: Tensor) -> Tensor:
        x = down(frames)
        for each in blocks:
            x = x + each(x)
        x = x.flatten(2).permute(2, 0, 1)
        return out(x + gru(x)[0])

    def loss(frames: Tensor, words: Tensor, lengths: list[int]) -> Tensor:
        scores = predict(frames).log_softmax(-1)
        return F.ctc_loss(scores, words, [(n + 3) // 4 for n in lengths],
                          [n // 40 for n in lengths])

    step = trainer(nn.ModuleList([down, *blocks, gru, out]).train(not infer), most_norm=2)
    steps: list[Step] = []
    batches = [[(100 + 50 * b) * (32 + i) // 40 for i in range(16)] for b in range(8)]
    for lengths in batches:
        words = [1 + (i + 7 * k) % 99 for i, n in enumerate(lengths) for k in range(n // 40)]
        frames = at.noise(16, 40, max(lengths))
        train = partial(step, partial(loss, frames, torch.tensor(words), lengths))
        steps.append(partial(predict, frames) if infer else train)
    return steps, sum(sum(lengths) for lengths in batches)


def crnn(at: Layout, infer: bool) -> tuple[list[Step], int]:
    layout = torch.channels_last if at.last else torch.contiguous_format

    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    front = nn.Sequential(*stage(1, 32), *stage(32, 64)).to(memory_format=layout)
    lstm, out = nn.LSTM(512, 64, bidirectional=True, batch_first=True), nn.Linear(128, 11)
    model = nn.ModuleList([front, lstm, out]).train(not infer)
    adamw = torch.optim.AdamW(model.parameters(), 1e-4)
    pictures = torch.randn(16, 1, 88, 32).contiguous(memory_format=layout)
    texts = torch.randint(1, 11, (16, 3))

    def predict() -> Tensor:
        return out(lstm(front(pictures).permute(0, 2, 3, 1).flatten(2))[0])

    def step() -> None:
        adamw.zero_grad()
        scores = predict().float().log_softmax(-1).transpose(0, 1)
        F.ctc_loss(scores, texts, [len(scores)] * 16, [3] * 16).backward()
        adamw.step()

    return [predict if infer else step], 16 * 88


def depthwise(at: Layout, infer: bool) -> tuple[list[Step], int]:
    conv = at.conv(256, 256, 31, padding=15, groups=256)
    x = at.noise(16, 256, 256).requires_grad_()
    if infer:
        return [partial(conv, x)], 16 * 256
    wanted = [x, *conv.parameters()]
    return [lambda: torch.autograd.grad(conv(x).square().mean(), wanted)], 16 * 256


MODELS: dict[str, Callable[[Layout, bool], tuple[list[Step], int]]] = {
    "wavenet": partial(wavenet, gated=False),
    "wavenet-gated": partial(wavenet, gated=True),
    "recogniser": recogniser,
    "crnn": crnn,
    "depthwise": depthwise,
}


def main() -> None:
    args = start(__doc__, MODELS)
    for way in ["Conv1d", "channels last"]:
        steps, tokens = MODELS[args.name](Layout(way == "channels last"), args.infer)
        report(args, steps, tokens, way)


if __name__ == "__main__":
    main()
