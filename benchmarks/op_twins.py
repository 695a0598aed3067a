"""For each call of ops.cc: its operands, and its twin in PyTorch if it has one.

A name is that of a registered op, and perhaps a dot and a variant. Operands that have sequences
come to a twin as [sequences, length, ...], which is padding's best case.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Twin = Callable[..., Tensor]


def stands_in(name: str) -> bool:
    """Whether PyTorch lacks the op, and the twin is what it does if all lengths are equal."""
    ragged = name.startswith(("Sequence", "SelectSequences", "Rotary"))
    return ragged and not name.startswith("SequenceConv")


def routed(x: Tensor, weights: Tensor, route: Tensor) -> Tensor:
    out = x.new_empty(*route.shape, weights.size(1))
    for expert, weight in enumerate(weights):
        rows, slots = torch.where(route == expert)
        out[rows, slots] = F.linear(x[rows], weight)
    return out


def ctc(x: Tensor) -> Tensor:
    count, length = x.shape[:2]
    return F.ctc_loss(x.log_softmax(2).transpose(0, 1), torch.ones(count, 4, dtype=torch.long),
                      torch.full((count,), length), torch.full((count,), 4), reduction="none")


def rotary(x: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    angles = torch.arange(x.size(1))[:, None] * 1e4 ** (-torch.arange(a.size(2)) / a.size(2))
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def as_image(twin: Twin, x: Tensor, *more: object, **options: object) -> Tensor:
    """The channels stay last in memory, which is PyTorch's fastest layout."""
    return twin(x.permute(0, 3, 1, 2), *more, **options).permute(0, 2, 3, 1)


def spectrum(x: Tensor, size: int) -> Tensor:
    return torch.stft(x, size, 160, window=torch.hann_window(size), center=False,
                      return_complex=True).mT


def power(x: Tensor, size: int) -> Tensor:
    terms = spectrum(x, size)
    return terms.real.square() + terms.imag.square()


CALLS: dict[str, tuple[str, Twin | None]] = {
    "Add": ("x x", torch.add),
    "Subtract": ("x x", torch.sub),
    "Multiply": ("x x", torch.mul),
    "Add.row": ("x row", torch.add),
    "Multiply.column": ("x column", torch.mul),
    "Multiply.row": ("x row", torch.mul),
    "Multiply.number": ("x", lambda a: a * 3),
    "Divide": ("x positive", torch.div),
    "Divide.column": ("x column", torch.div),
    "Divide.int64": ("picks", lambda a: a.div(3, rounding_mode="trunc")),
    "Add.int64": ("picks picks", torch.add),
    "AddProduct": ("x x x", torch.addcmul),
    "Pow": ("positive x", torch.pow),
    "Pow.0.5": ("positive", lambda a: a**0.5),
    "Pow.-0.5": ("positive", lambda a: a**-0.5),
    "Pow.3": ("positive", lambda a: a**3),
    "Pow.1.7": ("positive", lambda a: a**1.7),
    "Atan2": ("x x", torch.atan2),
    "Exp": ("x", torch.exp),
    "Expm1": ("x", torch.expm1),
    "Abs": ("x", torch.abs),
    "Sin": ("x", torch.sin),
    "Cos": ("x", torch.cos),
    "Tanh": ("x", torch.tanh),
    "Sigmoid": ("x", torch.sigmoid),
    "Relu": ("x", F.relu),
    "LeakyRelu": ("x", F.leaky_relu),
    "Elu": ("x", F.elu),
    "Gelu": ("x", F.gelu),
    "GeluTanh": ("x", lambda a: F.gelu(a, approximate="tanh")),
    "Silu": ("x", F.silu),
    "Softplus": ("x", F.softplus),
    "LogSigmoid": ("x", F.logsigmoid),
    "Erf": ("x", torch.erf),
    "Floor": ("x", torch.floor),
    "Round": ("x", torch.round),
    "Sign": ("x", torch.sign),
    "Log": ("positive", torch.log),
    "Log1p": ("positive", torch.log1p),
    "Sqrt": ("positive", torch.sqrt),
    "Rsqrt": ("positive", torch.rsqrt),
    "LogGamma": ("positive", torch.lgamma),
    "Maximum": ("x x", torch.maximum),
    "Minimum": ("x row", torch.minimum),
    "Clamp": ("x", lambda a: a.clamp(-1, 1)),
    "Equal": ("x x", torch.eq),
    "NotEqual": ("x x", torch.ne),
    "Less": ("x x", torch.lt),
    "LessEqual": ("x x", torch.le),
    "Greater": ("x x", torch.gt),
    "GreaterEqual": ("x x", torch.ge),
    "Where": ("truth x x", torch.where),
    "Cast": ("x", lambda a: a.double()),
    "Cast.int64": ("x", lambda a: a.long()),
    "Dropout": ("x", lambda a: F.dropout(a, 0.1, torch.is_grad_enabled())),
    "RandomNormal": ("x", torch.randn_like),
    "RandomUniform": ("x", torch.rand_like),
    "MatMul": ("x square", torch.matmul),
    "MatMul.vector": ("x row", torch.matmul),
    "Affine": ("x square row", F.linear),
    "BatchMatMul": ("cube cube", lambda a, b: a @ b.mT),
    "Einsum": ("cube cube", lambda a, b: torch.einsum("bij,bik->bjk", a, b)),
    "Einsum.three": ("matrix square matrix", lambda a, b, c: torch.einsum("bi,ij,bj->b", a, b, c)),
    "RoutedAffine": ("matrix experts route", routed),
    "Sum.all": ("x", torch.sum),
    "Mean.all": ("x", torch.mean),
    "LayerNorm": ("x row row", lambda a, b, c: F.layer_norm(a, b.shape, b, c)),
    "RmsNorm": ("x row", lambda a, b: F.rms_norm(a, b.shape, b)),
    "GroupNorm": ("matrix row row", lambda a, b, c: F.group_norm(a, 1, b, c)),
    "BatchNormalization": (
        "matrix row row",
        lambda a, b, c: F.batch_norm(a, None, None, b, c, training=True)),
    "MaxPool3d": ("volume", lambda a: F.max_pool3d(a, 2)),
    "MaxUnpool3d": (
        "volume",
        lambda a: F.max_unpool3d(*F.max_pool3d(a, 2, return_indices=True), 2,
                                 output_size=a.shape[2:])),
    "Stack": ("x x", lambda a, b: torch.stack([a, b], -1)),
    "Stack.first": ("x x", lambda a, b: torch.stack([a, b], 1)),
    "Split": (
        "x",
        lambda a: torch.mul(*map(Tensor.contiguous, a.split([1, a.size(-1) - 1], -1)))),
    "Transpose": ("x", lambda a: a.mT),
    "Permute": ("cube", lambda a: a.permute(2, 1, 0)),
    "Permute.rows": ("cube", lambda a: a.permute(1, 0, 2)),
    "Gather": ("x shuffle", lambda a, b: a.index_select(0, b)),
    "Gather.columns": ("x columns", lambda a, b: a.index_select(-1, b)),
    "GatherAlong": ("x picks", lambda a, b: a.gather(-1, b)),
    "Lookup": ("square labels", lambda a, b: F.embedding(b, a)),
    "OneHot": ("labels row", lambda a, b: F.one_hot(a, len(b)).float()),
    "IndexCopy": ("x shuffle x", lambda a, b, c: a.index_copy(0, b, c)),
    "IndexAdd": ("x shuffle x", lambda a, b, c: a.index_add(0, b, c)),
    "CrossEntropy": ("matrix labels", lambda a, b: F.cross_entropy(a, b, reduction="none")),
    "CrossEntropy.soft": ("matrix matrix", lambda a, b: F.cross_entropy(a, b, reduction="none")),
    "BinaryCrossEntropy": ("x x", F.binary_cross_entropy_with_logits),
    "MseLoss": ("x x", F.mse_loss),
    "L1Loss": ("x x", F.l1_loss),
    "HuberLoss": ("x x", F.huber_loss),
    "CtcLoss": ("rows", ctc),
    "Rotary": ("even", rotary),
    "Attention": (
        "rows rows rows",
        lambda *all: F.scaled_dot_product_attention(*(a[:, None] for a in all))),
    "Attention.causal": (
        "rows rows rows",
        lambda *all: F.scaled_dot_product_attention(*(a[:, None] for a in all), is_causal=True)),
    "SequenceConv": ("rows filter", lambda a, b: F.conv1d(a.mT, b, padding=1)),
    "SequenceConv.depthwise": (
        "rows taps",
        lambda a, b: F.conv1d(a.mT, b, padding=1, groups=len(b))),
    "SequenceWindows": ("rows", lambda a: a.unfold(1, 3, 1)),
    "SequenceConv2d": ("picture stencil", lambda a, b: as_image(F.conv2d, a, b, padding=1)),
    "SequenceConv2d.depthwise": (
        "picture stencils",
        lambda a, b: as_image(F.conv2d, a, b, padding=1, groups=len(b))),
    "SequenceConvTransposed": (
        "rows filter",
        lambda a, b: F.conv_transpose1d(a[..., :len(b)].mT, b, stride=2)),
    "SequenceConvTransposed2d": (
        "picture stencil",
        lambda a, b: as_image(F.conv_transpose2d, a, b, stride=(1, 2))),
    "MaxPool1d": ("rows", lambda a: as_image(F.max_pool2d, a[:, :, None], (2, 1))),
    "MaxPool2d": ("picture", lambda a: as_image(F.max_pool2d, a, 2)),
    "MeanPool2d": ("picture", lambda a: as_image(F.avg_pool2d, a, 2)),
    "Pad": ("x", lambda a: F.pad(a, (2, 3))),
    "SequenceTail": ("rows", lambda a: a[..., -8:, :].clone()),
    "SequenceExtend": ("rows", lambda a: F.pad(a, (0, 0, 2, 3))),
    "Spectrum": ("samples", lambda a: torch.view_as_real(spectrum(a, 512))),
    "InverseSpectrum": (
        "terms",
        lambda a: torch.istft(torch.view_as_complex(a).mT, 512, 256, 512, torch.hann_window(512))),
    "PowerSpectrum.400": ("samples", lambda a: power(a, 400)),
    "PowerSpectrum.512": ("samples", lambda a: power(a, 512)),
    "PowerSpectrum.331": ("samples", lambda a: power(a, 331)),
    "SequencePool.sum": ("rows", lambda a: a.sum(1)),
    "SequencePool.mean": ("rows", lambda a: a.mean(1)),
    "SequencePool.max": ("rows", lambda a: a.amax(1)),
    "SequencePool.last": ("rows", lambda a: a[:, -1]),
    "SequenceSoftmax": ("rows", lambda a: a.softmax(1)),
    "SequenceLogSoftmax": ("rows", lambda a: a.log_softmax(1)),
    "SequenceCumulativeSum": ("rows", lambda a: a.cumsum(1)),
    "SequenceArgmax": ("rows", lambda a: a.argmax(1)),
    "SequenceReverse": ("rows", lambda a: a.flip(1)),
    "SequenceGather": ("rows places", lambda a, b: a[torch.arange(len(b)), b]),
    "SequenceOuterDot": ("rows rows", lambda a, b: a @ b.mT),
    "SequenceOuterAdd": ("rows rows", lambda a, b: a[:, :, None] + b[:, None]),
    "SequenceExpandAs": ("each rows", lambda a, b: a[:, None].expand(b.shape)),
    "SequenceExpand": ("each rows", lambda a, b: a.repeat_interleave(b.size(1), 0)),
    "SequenceConcat": ("rows rows", lambda a, b: torch.cat([a, b], 1)),
    "SequenceSlice": ("rows places", lambda a, b: a[:, 1:9]),
    "SequencePad": ("rows", lambda a: F.pad(a, (0, 0, 0, 40 - a.size(1)))),
    "SequenceUnpad": ("cube", lambda a: a[:, :-1]),
    "SequenceMask": ("labels row", lambda a, b: (torch.arange(len(b)) < a[:, None]).long()),
    "SelectSequences": ("rows places", lambda a, b: a.index_select(0, b // 4)),
    "SequenceScatter": ("each ids numbers", lambda a, b, c: a.scatter_add(1, b, c)),
    "SequencePositions": ("rows", None),
    "SequenceLengths": ("rows", None),
    "SequenceEnumerate": ("ids", None),
    "SequenceErase": ("ids", None),
    "EditDistances": ("ids ids", None),
    "SplitByMask": ("rows places", None),
    "MergeByMask": ("rows places", None),
    "SpecAugment": ("rows", None),
    "CtcAlign": ("rows", None),
    "CtcGreedyDecode": ("rows", None),
    "CtcBeamSearch": ("rows", None),
    "TransducerLoss": ("rows", None),
    "CrfLoss": ("rows ids", None),
    "CrfDecode": ("rows", None),
    "CrfMarginals": ("rows", None),
    "CrfNBest": ("rows", None),
}

# These are timed along each axis.
ALONG: dict[str, Twin] = {
    "Sum": lambda a, axis: a.sum(axis),
    "Mean": lambda a, axis: a.mean(axis),
    "Max": lambda a, axis: a.amax(axis),
    "Min": lambda a, axis: a.min(axis).values,
    "Argmax": lambda a, axis: a.argmax(axis),
    "Argmin": lambda a, axis: a.argmin(axis),
    "LogSumExp": lambda a, axis: a.logsumexp(axis),
    "Variance": lambda a, axis: a.var(axis),
    "EuclideanNorm": lambda a, axis: torch.linalg.vector_norm(a, dim=axis),
    "UnitNormalize": lambda a, axis: F.normalize(a, dim=axis),
    "CumulativeSum": lambda a, axis: a.cumsum(axis),
    "Softmax": lambda a, axis: a.softmax(axis),
    "LogSoftmax": lambda a, axis: a.log_softmax(axis),
    "TopK": lambda a, axis: a.topk(2, axis).values,
    "Sort": lambda a, axis: a.sort(axis).values,
    "Flip": lambda a, axis: a.flip(axis),
    "Concat": lambda a, b, axis: torch.cat([a, b], axis),
    "Slice": lambda a, axis: a.narrow(axis, 0, a.size(axis) // 2).clone(),
    "Slice.step": lambda a, axis: a.movedim(axis, 0)[::2].movedim(0, axis),
}

# The registered ops that move no values, that only the library applies, or that run a function.
UNTIMED = {
    "AddLevel", "AttentionWithDropout", "ConvolveWindows", "Detach", "DropLevel", "DynamicRnn",
    "EinsumPullback", "Forest", "GeluTangent", "Grad", "Huber", "InverseFourier", "ItemKeys",
    "LoD", "OverlapAdd", "Polygamma", "PrecisionOf", "Pullback", "RandomKey", "RepeatRow",
    "Reshape", "RowsAsSequences", "SequenceReshape", "SequencesAsRows", "SigmoidTangent",
    "Squeeze", "TanhTangent", "TreeRnn", "Unsqueeze", "WithGradient", "WithLoD", "WithPrecision",
    "ZerosLike",
}
