"""Writes testdata/speech.safetensors: torchaudio's spectra, a transducer loss and an alignment.

It needs torchaudio, besides PyTorch.
"""

import itertools
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torchaudio import functional, transforms


def spectra() -> dict[str, Tensor]:
    """The gradients are those of the sum of a result's sine."""
    samples = (0.2 * torch.randn(900) + torch.sin(0.3 * torch.arange(900))).requires_grad_()
    plain = {"center": False, "hop_length": 160}
    cases = {
        "power400": transforms.Spectrogram(400, **plain),
        "power512": transforms.Spectrogram(512, win_length=399, **plain),
        "power441": transforms.Spectrogram(441, **plain),
        "power202": transforms.Spectrogram(202, **plain),
        "mel": transforms.MelSpectrogram(n_mels=80, **plain),
        "slaney": transforms.MelSpectrogram(22050, 511, f_min=300, f_max=9000, n_mels=23,
                                            norm="slaney", mel_scale="slaney", **plain),
    }
    tensors = {"samples": samples}
    for name, transform in cases.items():
        y = transform(samples).T
        y = y / 1000 if name.startswith("power") else (y + 1e-6).log()
        (gradient,) = torch.autograd.grad(y.sin().sum(), samples)
        tensors |= {name: y, f"{name}.gradient": gradient}
    return tensors


def transducer_loss(logits: Tensor, target: Tensor, blank: int = 2) -> Tensor:
    """Graves's forward recursion over [frames, labels + 1, classes], for autograd to follow."""
    logs = logits.double().log_softmax(2)
    alpha = {(0, 0): logs.new_zeros(())}
    for t, u in itertools.product(*map(range, logs.shape[:2])):
        ways = [alpha[t - 1, u] + logs[t - 1, u, blank]] if t > 0 else []
        ways += [alpha[t, u - 1] + logs[t, u - 1, target[u - 1]]] if u > 0 else []
        if ways:
            alpha[t, u] = torch.stack(ways).logsumexp(0)
    return -(alpha[len(logs) - 1, len(target)] + logs[-1, -1, blank]).float()


def transducer() -> dict[str, Tensor]:
    """Three utterances of 30, 2 and 7 frames, and 11, 5 and 1 labels. The blank is 2."""
    frames, labels = torch.tensor([30, 2, 7]), torch.tensor([11, 5, 1])
    a = torch.randn(int(frames.sum()), 6, requires_grad=True)
    b = torch.randn(int(labels.sum()) + 3, 6, requires_grad=True)
    targets = torch.tensor([0, 1, 3, 4, 5])[torch.randint(5, (int(labels.sum()),))]

    parts = zip(a.split(frames.tolist()), b.split((labels + 1).tolist()),
                targets.split(labels.tolist()))
    losses = torch.stack([transducer_loss(4 * (f[:, None] + g).tanh(), y) for f, g, y in parts])
    da, db = torch.autograd.grad(losses, [a, b], torch.tensor([1.0, -2.0, 3.0]))
    return {"a": a, "b": b, "targets": targets, "losses": losses, "da": da, "db": db}


def alignment() -> dict[str, Tensor]:
    """With scores this far apart, the CTC loss gives all its weight to the best alignment."""
    logits, labels = 2 * torch.randn(150, 4), torch.randint(1, 4, (30,))
    sharp = (1e5 * logits.double()).requires_grad_()
    loss = torch.nn.functional.ctc_loss(sharp.log_softmax(1), labels, [150], [30], reduction="sum")
    shares, path = (sharp.softmax(1) - torch.autograd.grad(loss, sharp)[0]).detach().max(1)
    assert shares.min() > 0.999
    spans = [[span.start, span.end] for span in functional.merge_tokens(path, shares)]
    return {"logits": logits, "labels": labels, "spans": torch.tensor(spans)}


torch.manual_seed(0)
everything = spectra() | transducer() | alignment()
save_file({name: value.detach().contiguous() for name, value in everything.items()},
          Path(__file__).parent / "testdata" / "speech.safetensors")
