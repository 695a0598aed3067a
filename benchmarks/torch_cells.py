"""PyTorch's side of the cell workloads: a padded step loop, and a chunked or scanned form.

    python torch_cells.py NAME [--infer] [--threads N] [--head N] [--check]

Prints one JSON line for each form. Tokens a second count real tokens only. The projections see only
those; the recurrence is padded.
"""

import argparse
import json
import math
import resource
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torch_timing import add_precision, autocast

WIDTH, HEADS, HEAD = 128, 4, 32  # --head changes these.
LENGTHS = [64 + i * 128 // 15 for i in range(16)]
LONGEST = max(LENGTHS)
# Where each real token lies in the flattened padded batch.
PLACES = torch.cat([i * LONGEST + torch.arange(n) for i, n in enumerate(LENGTHS)])

Recurrence = Callable[..., Tensor]


def padded(x: Tensor) -> Tensor:
    """[tokens, ...] as [batch, time, ...]."""
    zeros = x.new_zeros(len(LENGTHS) * LONGEST, *x.shape[1:])
    return zeros.index_copy_(0, PLACES, x).unflatten(0, (-1, LONGEST))


def heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (HEADS, HEAD))


def unit(x: Tensor) -> Tensor:
    return F.rms_norm(x, (HEAD,), eps=1e-5) / math.sqrt(HEAD)


def steps(*inputs: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The inputs at each time. Indexing instead would make the backward pass quadratic."""
    return zip(*(x.unbind(1) for x in inputs))


def chunked(x: Tensor, chunk: int) -> Tensor:
    """[batch, time, heads, ...] as [batch, chunks, heads, chunk, ...]."""
    return x.unflatten(1, (-1, chunk)).transpose(2, 3).contiguous()


def unchunked(x: Tensor) -> Tensor:
    return x.transpose(2, 3).flatten(1, 2)


def decay_matrix(total: Tensor) -> Tensor:
    """exp(total[i] - total[j]) where j <= i, and 0 elsewhere."""
    return (total[..., :, None] - total[..., None, :]).tril().exp().tril()


def states_before(decay: Tensor, added: Tensor) -> Tensor:
    """The state that each chunk starts from, given each chunk's whole decay and addition."""
    states = [torch.zeros_like(added[:, 0])]
    for a, b in list(steps(decay, added))[:-1]:
        states.append(torch.addcmul(b, a, states[-1]))
    return torch.stack(states, 1)


def scan(a: Tensor, b: Tensor) -> Tensor:
    """h[t] = a[t] * h[t - 1] + b[t] along axis 1, by halving: linear work, logarithmic depth."""
    if a.shape[1] % 2:
        return scan_loop(a, b)
    a_even, a_odd = a.unflatten(1, (-1, 2)).unbind(2)
    b_even, b_odd = b.unflatten(1, (-1, 2)).unbind(2)
    odd = scan(a_odd * a_even, torch.addcmul(b_odd, a_odd, b_even))
    before = torch.cat([torch.zeros_like(odd[:, :1]), odd[:, :-1]], 1)
    return torch.stack([torch.addcmul(b_even, a_even, before), odd], 2).flatten(1, 2)


def scan_loop(a: Tensor, b: Tensor) -> Tensor:
    """The same, step by step."""
    h = torch.zeros_like(b[:, 0])
    outputs = []
    for a_now, b_now in steps(a, b):
        h = torch.addcmul(b_now, a_now, h)
        outputs.append(h)
    return torch.stack(outputs, 1)


class Layer(nn.Module):
    """Maps [tokens, WIDTH] to the same. `loop` and `parallel` are two forms of its recurrence."""

    loop: Recurrence
    parallel: Recurrence
    form = "loop"
    chunk = 32

    def recur(self, *inputs: Tensor) -> Tensor:
        recurrence = self.loop if self.form == "loop" else self.parallel
        return recurrence(*map(padded, inputs)).flatten(0, 1).index_select(0, PLACES)


class Mamba(Layer):
    STATE, RANK = 16, 8

    def __init__(self) -> None:
        super().__init__()
        self.INNER = 2 * WIDTH
        self.into = nn.Linear(WIDTH, 2 * self.INNER, bias=False)
        self.select = nn.Linear(self.INNER, self.RANK + 2 * self.STATE, bias=False)
        self.interval = nn.Linear(self.RANK, self.INNER)
        nn.init.uniform_(self.interval.bias, -6.9, -2.3)
        self.log_rate = nn.Parameter(torch.rand(self.INNER, self.STATE) * math.log(self.STATE))
        self.skip = nn.Parameter(torch.ones(self.INNER))
        self.out = nn.Linear(self.INNER, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        u, gate = F.silu(self.into(x)).chunk(2, -1)
        narrow, b, c = self.select(u).split([self.RANK, self.STATE, self.STATE], -1)
        dt = F.softplus(self.interval(narrow))
        return self.out((self.recur(dt, dt * u, b, c) + self.skip * u) * gate)

    # The state is [batch, STATE, INNER]: the long axis last is the faster layout.
    def loop(self, dt: Tensor, u: Tensor, b: Tensor, c: Tensor) -> Tensor:
        a = -self.log_rate.exp().T.contiguous()
        h = dt.new_zeros(len(dt), self.STATE, self.INNER)
        outputs = []
        for dt_now, u_now, b_now, c_now in steps(dt, u, b, c):
            h = torch.addcmul((dt_now[:, None] * a).exp() * h, b_now[..., None], u_now[:, None])
            outputs.append(c_now[:, None] @ h)
        return torch.cat(outputs, 1)

    def parallel(self, dt: Tensor, u: Tensor, b: Tensor, c: Tensor) -> Tensor:
        a = -self.log_rate.exp().T.contiguous()
        h = scan((dt[:, :, None] * a).exp(), b[..., None] * u[:, :, None])
        return (c[:, :, None] @ h).squeeze(2)


class GatedDelta(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.into = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.forget = nn.Linear(WIDTH, HEADS)
        self.write = nn.Linear(WIDTH, HEADS)
        self.log_rate = nn.Parameter(torch.empty(HEADS).uniform_(-4, -1))
        self.norm = nn.RMSNorm(HEAD, eps=1e-5)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v, gate = F.silu(self.into(x)).chunk(4, -1)
        log_alpha = -self.log_rate.exp() * F.softplus(self.forget(x))
        y = self.recur(unit(heads(q)), unit(heads(k)), heads(v), log_alpha, self.write(x).sigmoid())
        return self.out(self.norm(y).flatten(1) * gate)

    def loop(self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor) -> Tensor:
        s = q.new_zeros(len(q), HEADS, HEAD, HEAD)
        rows = (x[..., None, :] for x in (q, k, v, log_alpha.exp()[..., None], beta[..., None]))
        outputs = []
        for q_now, k_now, v_now, alpha_now, beta_now in steps(*rows):
            s = alpha_now * s
            s = torch.addcmul(s, k_now.mT, beta_now * (v_now - k_now @ s))
            outputs.append(q_now @ s)
        return torch.stack(outputs, 1).squeeze(3)

    def parallel(self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor, beta: Tensor) -> Tensor:
        q, k, v, log_alpha, beta = (chunked(x, self.chunk) for x in (q, k, v, log_alpha, beta))
        total = log_alpha.cumsum(-1)
        decay = decay_matrix(total)
        since_start = total.exp()[..., None]
        to_end = (total[..., -1:] - total).exp()[..., None]
        k_beta = k * beta[..., None]
        # What each step writes is u - w s, where s is the state at the chunk's start.
        sides = torch.cat([v * beta[..., None], k_beta * since_start], -1)
        u, w = torch.linalg.solve_triangular(
            k_beta @ k.mT * decay, sides, upper=False, unitriangular=True
        ).chunk(2, -1)
        s = q.new_zeros(len(q), HEADS, HEAD, HEAD)
        states, written = [], []
        for u_now, w_now, k_now, alpha in steps(u, w, k * to_end, since_start[..., -1:, :]):
            states.append(s)
            written.append(u_now - w_now @ s)
            s = torch.addcmul(k_now.mT @ written[-1], alpha, s)
        within = (q @ k.mT * decay) @ torch.stack(written, 1)
        return unchunked(within + (q * since_start) @ torch.stack(states, 1))


class GatedLinearAttention(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.into = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.forget = nn.Sequential(nn.Linear(WIDTH, 16, bias=False), nn.Linear(16, WIDTH))
        self.norm = nn.RMSNorm(HEAD, eps=1e-5)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v, gate = self.into(x).chunk(4, -1)
        log_alpha = F.logsigmoid(self.forget(x)) / 16
        y = self.recur(*map(heads, (q / math.sqrt(HEAD), k, v, log_alpha)))
        return self.out(self.norm(y).flatten(1) * F.silu(gate))

    def loop(self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor) -> Tensor:
        s = q.new_zeros(len(q), HEADS, HEAD, HEAD)
        rows = (x[..., None, :] for x in (q, k, v, log_alpha.exp()))
        outputs = []
        for q_now, k_now, v_now, alpha_now in steps(*rows):
            s = torch.addcmul(alpha_now.mT * s, k_now.mT, v_now)
            outputs.append(q_now @ s)
        return torch.stack(outputs, 1).squeeze(3)

    # Dividing by the decay is safe only while a chunk's decay stays above about e^-80.
    def parallel(self, q: Tensor, k: Tensor, v: Tensor, log_alpha: Tensor) -> Tensor:
        q, k, v, log_alpha = (chunked(x, self.chunk) for x in (q, k, v, log_alpha))
        since_start = log_alpha.cumsum(-2).exp()
        whole = since_start[..., -1, :, None]
        q, k = q * since_start, k / since_start
        return unchunked((q @ k.mT).tril() @ v + q @ states_before(whole, whole * (k.mT @ v)))


class MatrixLstm(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.into = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.write = nn.Linear(WIDTH, HEADS)
        self.forget = nn.Linear(WIDTH, HEADS)
        self.norm = nn.RMSNorm(HEAD, eps=1e-5)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v, gate = self.into(x).chunk(4, -1)
        log_forget = F.logsigmoid(self.forget(x) + 3)
        y = self.recur(heads(q), heads(k) / math.sqrt(HEAD), heads(v), self.write(x), log_forget)
        return self.out(self.norm(y).flatten(1) * gate.sigmoid())

    def loop(self, q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor) -> Tensor:
        c = q.new_zeros(len(q), HEADS, HEAD, HEAD)
        n = q.new_zeros(len(q), HEADS, HEAD, 1)
        m = q.new_zeros(len(q), HEADS, 1, 1)
        rows = (x[..., None, :] for x in (q, k, v, log_i[..., None], log_f[..., None]))
        outputs = []
        for q_now, k_now, v_now, log_new, log_f_now in steps(*rows):
            log_kept = log_f_now + m
            m = torch.maximum(log_kept, log_new)
            f = (log_kept - m).exp()
            key = (log_new - m).exp() * k_now.mT
            c = torch.addcmul(f * c, key, v_now)
            n = torch.addcmul(key, f, n)
            outputs.append(q_now @ c / torch.maximum((q_now @ n).abs(), (-m).exp()))
        return torch.stack(outputs, 1).squeeze(3)

    def parallel(self, q: Tensor, k: Tensor, v: Tensor, log_i: Tensor, log_f: Tensor) -> Tensor:
        # The result does not depend on the stabiliser, which therefore needs no gradient.
        with torch.no_grad():
            total = log_f.cumsum(1)
            m = total + (log_i - total).cummax(1).values.clamp(min=0)
        log_f = log_f + F.pad(m, (0, 0, 1, -1)) - m
        k = k * (log_i - m).exp()[..., None]
        q, k, v, log_f = (chunked(x, self.chunk) for x in (q, k, v, log_f))
        total = log_f.cumsum(-1)
        since_start = total.exp()[..., None]
        whole = since_start[..., -1:, :]
        weights = q @ k.mT * decay_matrix(total)
        q, k = q * since_start, k * (total[..., -1:] - total).exp()[..., None]
        top = weights @ v + q @ states_before(whole, k.mT @ v)
        bottom = (weights.sum(-1) + (q * states_before(whole, k.sum(-2, True))).sum(-1)).abs()
        return unchunked(top) / torch.maximum(unchunked(bottom), (-m).exp())[..., None]


class MinGru(Layer):
    loop = staticmethod(scan_loop)
    parallel = staticmethod(scan)

    def __init__(self) -> None:
        super().__init__()
        self.into = nn.Linear(WIDTH, 2 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, candidate = self.into(x).chunk(2, -1)
        z = gate.sigmoid()
        return self.out(self.recur(1 - z, z * candidate))


LAYERS: dict[str, type[Layer]] = {
    "mamba": Mamba,
    "delta": GatedDelta,
    "gla": GatedLinearAttention,
    "mlstm": MatrixLstm,
    "mingru": MinGru,
}


def check(layer: Layer, x: Tensor) -> None:
    """Prints how far the two forms differ."""
    seed = torch.randn_like(x)
    results = []
    for layer.form in ("loop", "parallel"):
        y = layer(x)
        results.append([y, *torch.autograd.grad(y, [x, *layer.parameters()], seed)])
    differences = [((a - b).abs().max() / a.abs().max()).item() for a, b in zip(*results)]
    print(f"outputs differ by: {differences[0]:.1e}")
    print(f"gradients differ by: {torch.tensor(differences[1:]).max():.1e}")


def best_seconds(layer: Layer, x: Tensor, args: argparse.Namespace) -> float:
    """Training is a forward and a backward pass, with the input's gradient and with no update."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < args.seconds / 2:
        start = time.perf_counter()
        with torch.inference_mode(args.infer), autocast(args):
            y = layer(x)
        if not args.infer:
            torch.autograd.grad(y.square().mean(), [x, *layer.parameters()])
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    global WIDTH, HEADS, HEAD
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LAYERS)
    parser.add_argument("--infer", action="store_true")
    parser.add_argument("--check", action="store_true", help="compare the two forms")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--head", type=int, default=HEAD)
    parser.add_argument("--seconds", type=float, default=3)
    for lodes in ["--data", "--spelling", "--step"]:
        parser.add_argument(lodes, help="only for Lode's side")
    parser.add_argument("--transposed", action="store_true", help="only for Lode's side")
    add_precision(parser)
    args = parser.parse_args()
    HEAD, HEADS = args.head, WIDTH // args.head
    WIDTH = HEADS * HEAD

    torch.manual_seed(1)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    layer = LAYERS[args.name]()
    x = torch.randn(sum(LENGTHS), WIDTH, requires_grad=True)
    if args.check:
        check(layer, x)
        return
    chunks = [32] if args.name in ["mamba", "mingru"] else [16, 32, 64]
    ways = [("loop", 0), *(("parallel", chunk) for chunk in chunks)]
    for layer.form, layer.chunk in ways:
        seconds = best_seconds(layer, x, args)
        line = {
            "workload": args.name,
            "version": torch.__version__,
            "way": layer.form,
            "tokens_per_second": round(len(x) / seconds),
            "peak_memory_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
        }
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
