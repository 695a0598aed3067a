"""Writes testdata/optimizers.safetensors: what PyTorch's optimisers and schedules give."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import optim

OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, lr=0.1),
    "momentum": lambda p: optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.1),
    "nesterov": lambda p: optim.SGD(p, lr=0.1, momentum=0.9, nesterov=True),
    "adam": lambda p: optim.Adam(p, lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw": lambda p: optim.AdamW(p, lr=0.1),
    "adagrad": lambda p: optim.Adagrad(p, lr=0.1, weight_decay=0.1),
    "rmsprop": lambda p: optim.RMSprop(p),
    "rmsprop_momentum": lambda p: optim.RMSprop(p, alpha=0.9, momentum=0.5, weight_decay=0.1),
}
SCHEDULES = {
    "cosine": lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 25, eta_min=0.1),
    "one_cycle": lambda o: optim.lr_scheduler.OneCycleLR(o, 1.0, total_steps=25),
}

torch.manual_seed(0)
tensors = {"start": torch.randn(37), "gradients": torch.randn(6, 37)}
for name, make in OPTIMIZERS.items():
    weight = tensors["start"].clone().requires_grad_()
    optimizer = make([weight])
    for gradient in tensors["gradients"]:
        weight.grad = gradient.clone()
        optimizer.step()
    tensors[name] = weight.detach()
for name, make in SCHEDULES.items():
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0, momentum=0.9)
    schedule = make(optimizer)
    rates = []
    for _ in range(25):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    tensors[name] = torch.tensor(rates, dtype=torch.float64)
save_file(tensors, Path(__file__).parent / "testdata" / "optimizers.safetensors")
