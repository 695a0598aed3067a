"""Writes testdata/batch_normalization.safetensors: three training batches of PyTorch's BatchNorm1d.

Its state_dict is under "before." and "after.", and "evaluated" is the last batch in eval mode.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

torch.manual_seed(0)
norm = torch.nn.BatchNorm1d(5, eps=1e-3, momentum=0.3)
for parameter in norm.parameters():
    torch.nn.init.normal_(parameter)
norm(torch.randn(4, 5))
tensors = {f"before.{key}": value.clone() for key, value in norm.state_dict().items()}
for i, rows in enumerate([2, 150, 9]):
    x = 3 * torch.randn(rows, 5) + 10 * torch.randn(5)
    tensors |= {f"x{i}": x, f"y{i}": norm(x).detach()}
tensors |= {f"after.{key}": value for key, value in norm.state_dict().items()}
tensors["evaluated"] = norm.eval()(x).detach()
save_file(tensors, Path(__file__).parent / "testdata" / "batch_normalization.safetensors")
