"""PyTorch's side of the workloads: the strongest plain way to write each one.

    python torch_peer.py WORKLOAD --data DIR [--threads N] [--batch N] [--bucketed] [--hidden N]

Prints one JSON line per way of writing the model. The peer's figure is the best of them.
"""

import argparse
import json
import re
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from torch_timing import add_precision, autocast
from treebank import Sentence, intern, make_batches, read_treebank

Batch = dict[str, Any]
Function = Callable[..., Any]


class Layout:
    """Index tensors that move flat rows to and from the packed and padded forms.

    They are built before the clock starts, which favours PyTorch.
    """

    def __init__(self, lengths: list[int]) -> None:
        n = torch.tensor(lengths)
        start = n.cumsum(0) - n
        t = torch.arange(max(lengths))[:, None]
        self.count, self.mask = len(lengths), t < n
        self.pad = (start + t).where(self.mask, 0)
        self.pad_reversed = (start + n - 1 - t).where(self.mask, 0)
        sequence = torch.repeat_interleave(n)
        position = torch.arange(int(n.sum())) - start[sequence]
        self.unpad = position * self.count + sequence
        self.unpad_reversed = (n[sequence] - 1 - position) * self.count + sequence
        self.last = (n - 1) * self.count + torch.arange(self.count)
        order = n.argsort(descending=True, stable=True)
        self.restore = order.argsort()
        self.pack = self.pad[:, order][self.mask[:, order]]
        self.pack_reversed = self.pad_reversed[:, order][self.mask[:, order]]
        self.unpack, self.unpack_reversed = self.pack.argsort(), self.pack_reversed.argsort()
        self.sizes = self.mask.sum(1)
        self.size_list = self.sizes.tolist()


def take(x: Tensor, index: Tensor) -> Tensor:
    return x.index_select(0, index.flatten()).view(*index.shape, -1)


class PackedBi(nn.Module):
    def __init__(self, kind: type, inputs: int, hidden: int) -> None:
        super().__init__()
        self.rnn = kind(inputs, hidden, bidirectional=True)

    def forward(self, x: Tensor, at: Layout, final: bool = False) -> Tensor:
        y, state = self.rnn(PackedSequence(take(x, at.pack), at.sizes))
        if final:
            return take(torch.cat(tuple(state[0]), 1), at.restore)
        return take(y.data, at.unpack)


class PaddedBi(nn.Module):
    """Padded input reaches oneDNN's fused kernel; reversing per sequence keeps it exact."""

    def __init__(self, kind: type, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ahead, self.behind = kind(inputs, hidden), kind(inputs, hidden)

    def forward(self, x: Tensor, at: Layout, final: bool = False) -> Tensor:
        a = self.ahead(take(x, at.pad))[0].flatten(0, 1)
        b = self.behind(take(x, at.pad_reversed))[0].flatten(0, 1)
        if final:
            return torch.cat([take(a, at.last), take(b, at.last)], 1)
        return torch.cat([take(a, at.unpad), take(b, at.unpad_reversed)], 1)


def peephole_loop(xs: list[Tensor], w: Tensor, p: Tensor) -> Tensor:
    h = c = xs[0].new_zeros(xs[0].size(0), w.size(0))
    out = []
    for x in xs:
        h, c = h[: x.size(0)], c[: x.size(0)]
        i, g, o = F.layer_norm(torch.addmm(x, h, w), [w.size(1)]).chunk(3, 1)
        i = torch.sigmoid(i + p[0] * c)
        c = (1 - i) * c + i * torch.tanh(g)
        h = torch.sigmoid(o + p[1] * c) * torch.tanh(c)
        out.append(h)
    return torch.cat(out)


class CustomBi(nn.Module):
    """A cell that no library ships, with its input projection moved out of the loop by hand."""

    def __init__(self, loop: Function, inputs: int, hidden: int) -> None:
        super().__init__()
        self.loop = loop
        self.input = nn.ModuleList(nn.Linear(inputs, 3 * hidden) for _ in range(2))
        self.w = nn.ParameterList(torch.randn(hidden, 3 * hidden) / hidden**0.5 for _ in range(2))
        self.p = nn.ParameterList(torch.zeros(2, hidden) for _ in range(2))

    def forward(self, x: Tensor, at: Layout) -> Tensor:
        out = []
        for d, (pack, unpack) in enumerate(
            [(at.pack, at.unpack), (at.pack_reversed, at.unpack_reversed)]
        ):
            xs = list(self.input[d](take(x, pack)).split(at.size_list))
            out.append(take(self.loop(xs, self.w[d], self.p[d]), unpack))
        return torch.cat(out, 1)


def crf_loss(scores: Tensor, tags: Tensor, transitions: Tensor, at: Layout) -> Tensor:
    emissions, padded_tags = take(scores, at.pad), tags[at.pad]
    gold = scores.gather(1, tags[:, None]).sum()
    gold = gold + (transitions[padded_tags[:-1], padded_tags[1:]] * at.mask[1:]).sum()
    alpha = emissions[0]
    for emission, alive in zip(emissions[1:].unbind(), at.mask[1:]):
        alpha = ((alpha[:, :, None] + transitions).logsumexp(1) + emission).where(
            alive[:, None], alpha
        )
    return (alpha.logsumexp(1).sum() - gold) / len(tags)


class Tagger(nn.Module):
    def __init__(self, encoder: Function, words: int, tags: int, chars: int, hidden: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, 128, sparse=True)
        self.encoder = encoder(256 if chars else 128, hidden)
        self.out = nn.Linear(2 * hidden, tags)
        self.chars = nn.Embedding(chars, 32) if chars else None
        if chars:
            self.speller = encoder(32, 64)
            self.transitions = nn.Parameter(torch.zeros(tags, tags))

    def scores(self, b: Batch) -> Tensor:
        x = self.words(b["words"])
        if self.chars:
            x = torch.cat([x, self.speller(self.chars(b["chars"]), b["spelling"], final=True)], 1)
        return self.out(self.encoder(x, b["at"]))

    def forward(self, b: Batch) -> Tensor:
        if self.chars:
            return crf_loss(self.scores(b), b["tags"], self.transitions, b["at"])
        return F.cross_entropy(self.scores(b), b["tags"])


class Penalized(Tagger):
    """The squared norm of the loss's gradient by each word vector, plus the loss unless `alone`."""

    def __init__(self, *tagger: Any, alone: bool) -> None:
        super().__init__(*tagger)
        self.alone = alone

    def forward(self, b: Batch) -> Tensor:
        x = self.words(b["words"])
        loss = F.cross_entropy(self.out(self.encoder(x, b["at"])), b["tags"], reduction="sum")
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        penalty = slope.square().sum()
        return (penalty if self.alone else loss + penalty) / len(x)


class LanguageModel(nn.Module):
    def __init__(self, packed: bool) -> None:
        super().__init__()
        self.packed = packed
        self.words = nn.Embedding(10000, 200, sparse=True)
        self.rnn = nn.LSTM(200, 200, num_layers=2)
        self.out = nn.Linear(200, 10000)

    def forward(self, b: Batch) -> Tensor:
        at, x = b["at"], self.words(b["words"])
        if self.packed:
            h = take(self.rnn(PackedSequence(take(x, at.pack), at.sizes))[0].data, at.unpack)
        else:
            h = take(self.rnn(take(x, at.pad))[0].flatten(0, 1), at.unpad)
        return F.cross_entropy(self.out(h), b["next"])


class TreeLstm(nn.Module):
    """Batched by node height by hand, with the schedule built before the clock starts."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, 128, sparse=True)
        self.leaf, self.branch, self.out = (
            nn.Linear(128, 384),
            nn.Linear(256, 640),
            nn.Linear(128, 5),
        )

    def forward(self, b: Batch) -> Tensor:
        i, o, u = self.leaf(self.words(b["words"])).chunk(3, 1)
        c = i.sigmoid() * u.tanh()
        states = torch.cat([o.sigmoid() * c.tanh(), c], 1)
        for children in b["levels"]:
            h, c = take(states, children).split(128, 2)
            gates = self.branch(h.flatten(1))
            i, o, left, right = gates[:, :512].sigmoid().chunk(4, 1)
            c = i * gates[:, 512:].tanh() + left * c[:, 0] + right * c[:, 1]
            states = torch.cat([states, torch.cat([o * c.tanh(), c], 1)])
        return F.cross_entropy(self.out(states[:, :128]), b["labels"])


def tree_batch(lines: list[str], vocabulary: dict[str, int]) -> Batch:
    nodes: list[tuple[int, int, Any]] = []  # height, label, word or children
    for line in lines:
        stack: list[list[Any]] = [[]]
        for token in re.findall(r"[()]|[^ ()\n]+", line):
            if token == "(":
                stack.append([])
            elif token != ")":
                stack[-1].append(token)
            else:
                label, *rest = stack.pop()
                if isinstance(rest[0], str):
                    nodes.append((0, int(label), intern(vocabulary, rest[0])))
                else:
                    nodes.append((1 + max(nodes[k][0] for k in rest), int(label), rest))
                stack[-1].append(len(nodes) - 1)
    order = sorted(range(len(nodes)), key=lambda k: nodes[k][0])
    row = {k: r for r, k in enumerate(order)}
    levels: list[list[Any]] = [[] for _ in range(nodes[order[-1]][0] + 1)]
    for k in order:
        height, _, body = nodes[k]
        levels[height].append([row[c] for c in body] if height else body)
    return {
        "words": torch.tensor(levels[0]),
        "levels": [torch.tensor(level) for level in levels[1:]],
        "labels": torch.tensor([nodes[k][1] for k in order]),
    }


def tagger_batch(batch: list[Sentence]) -> Batch:
    spellings = [w for s in batch for w in s.chars]
    return {
        "words": torch.tensor([w for s in batch for w in s.words]),
        "tags": torch.tensor([t for s in batch for t in s.tags]),
        "chars": torch.tensor([c for w in spellings for c in w]),
        "at": Layout([len(s.words) for s in batch]),
        "spelling": Layout([len(w) for w in spellings]),
    }


def models(args: argparse.Namespace) -> Iterator[tuple[str, nn.Module, list[Batch]]]:
    if args.workload == "tree":
        vocabulary: dict[str, int] = {}
        trees = (args.data / "sst/train.txt").read_text().splitlines()
        batches = [
            tree_batch(b, vocabulary) for b in make_batches(trees, args.batch, len, args.bucketed)
        ]
        yield "batched by height", TreeLstm(len(vocabulary)), batches
    elif args.workload == "language-model":
        lines = [[0] + [1 + w % 9999 for w in s.words] + [0] for s in read_treebank(args.data)[0]]
        batches = [
            {
                "words": torch.tensor([w for s in b for w in s[:-1]]),
                "next": torch.tensor([w for s in b for w in s[1:]]),
                "at": Layout([len(s) - 1 for s in b]),
            }
            for b in make_batches(lines, args.batch, len, args.bucketed)
        ]
        yield "packed", LanguageModel(packed=True), batches
        yield "padded", LanguageModel(packed=False), batches
    else:
        sentences, words, tags, chars = read_treebank(args.data)
        grouped = make_batches(sentences, args.batch, lambda s: len(s.words), args.bucketed)
        batches = [tagger_batch(b) for b in grouped]
        ways: dict[str, tuple[Function, Any]]
        if args.workload == "custom-cell":
            ways = {
                "loop": (CustomBi, peephole_loop),
                "scripted": (CustomBi, torch.jit.script(peephole_loop)),
            }
        else:
            kind = nn.GRU if args.workload == "gru" else nn.LSTM
            ways = {"packed": (PackedBi, kind), "padded": (PaddedBi, kind)}
        tagger: Function = Tagger
        if args.workload.startswith("penalty"):
            tagger = partial(Penalized, alone=args.workload == "penalty-alone")
        for name, (layer, cell) in ways.items():
            spelled = chars if args.workload == "char-crf" else 0
            yield name, tagger(partial(layer, cell), words, tags, spelled, args.hidden), batches


def step_function(model: nn.Module, args: argparse.Namespace) -> Callable[[Batch], object]:
    if args.workload == "infer":
        model.to(getattr(torch, args.precision))
        predict: Function = torch.inference_mode()(lambda b: model.scores(b).argmax(1))
        return predict
    dense = torch.optim.Adam(
        [p for p in model.parameters() if p is not model.words.weight], fused=True
    )
    sparse = torch.optim.SparseAdam([model.words.weight])

    def train(b: Batch) -> None:
        model.zero_grad()
        with autocast(args):
            loss = model(b)
        loss.backward()
        dense.step()
        sparse.step()

    return train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workload",
        choices=["lstm", "gru", "custom-cell", "char-crf", "tree", "language-model", "infer"]
        + ["penalty", "penalty-alone"],
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--bucketed", action="store_true")
    parser.add_argument("--compiled", action="store_true", help="only for Lode's side")
    parser.add_argument("--seconds", type=float, default=3)
    add_precision(parser)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    for way, model, batches in models(args):
        step = step_function(model, args)
        for batch in batches[:: max(1, len(batches) // 8)]:
            step(batch)
        tokens, best, deadline = (
            sum(len(b["words"]) for b in batches),
            float("inf"),
            time.time() + args.seconds,
        )
        while best == float("inf") or time.time() < deadline:
            start = time.perf_counter()
            for batch in batches:
                step(batch)
            best = min(best, time.perf_counter() - start)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        line = {
            "way": way,
            "tokens_per_second": round(tokens / best),
            "peak_memory_mb": round(memory),
        }
        print(
            json.dumps({"workload": args.workload, "version": torch.__version__, **line}),
            flush=True,
        )


if __name__ == "__main__":
    main()
