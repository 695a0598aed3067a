"""Writes testdata/ctc.safetensors: PyTorch's CTC losses and their gradient."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.functional import ctc_loss
from torch.nn.utils.rnn import pad_sequence

torch.manual_seed(0)
frames, labels = torch.tensor([30, 4, 17, 9]), torch.tensor([12, 0, 7, 1])
logits = (3 * torch.randn(int(frames.sum()), 5, dtype=torch.float64)).requires_grad_()
targets = torch.randint(0, 4, (int(labels.sum()),))
padded = pad_sequence(list(logits.log_softmax(1).split(frames.tolist())))
losses = ctc_loss(padded, targets, frames, labels, blank=4, reduction="none")
(gradient,) = torch.autograd.grad(losses.sum(), logits)
tensors = {"frames": frames, "labels": labels, "logits": logits.detach(), "targets": targets}
tensors |= {"losses": losses.detach(), "gradient": gradient}
save_file(tensors, Path(__file__).parent / "testdata" / "ctc.safetensors")
