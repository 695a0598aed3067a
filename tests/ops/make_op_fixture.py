"""Writes testdata/ops.txt: what PyTorch gives, in float64, for each case of cases.cc.

Run it from this folder. Both sides make the operands from one formula, and a result is stored as
its shape, its norm, two weighted sums and three samples.
"""

import inspect
import math

import numpy as np
import torch
import torch.nn.functional as F

torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)


def outer(x, size):
    return x[:, :size, None] * x[:, None, 1:][..., :size]


def formula(count, seed):
    prime = 1_000_037
    n = (torch.arange(count) * 7919 + seed * 104_729 + 12_345) % prime
    return ((n * n * n % prime).double() - 500_018.5) / 2**18


def make_operands(lengths, other, d):
    n = sum(lengths)
    specs = dict(
        x=([n, d], 0), y=([n, d], 0), z=([n, d], 0), positive=([n, d], -1), column=([n, 1], 0),
        vector=([n], 0), cube=([n, 3, d // 3], 0), middle=([n, 3, 1], 0),
        matrices=([n, d // 3, 2], 0), volume=([n, 2, 3, 4, 5], 0), labels=([n], d), ids=([n], 13),
        picks=([n, 9], d), truth=([n, d], 2), keys=([sum(other), d], 0),
        values=([sum(other), 15], 0), each=([len(lengths), d], 0), scalar=([], 0), gain=([d], 0),
        weights=([d], -1), plane=([3, d // 3], 0), table=([13, d], 0), matrix=([d, 35], 0),
        bias=([13], 0), filter=([13, d, 3], 0), columns=([2, 9], d),
        thirds=([12, d // 3, 2], 0), offsets=([12], 0), narrow=([2 * d // 3, 3, 2], 0),
        taps=([d, 1, 5], 0), experts=([4, 19, d], 0), route=([n, 2], 4), slopes=([3], 0),
        distances=([3, 5], 0), picture=([n, 7, 6], 0), stencil=([4, 6, 2, 3], 0), halves=([4], 0),
        paired=([4, 3, 3, 2], 0), single=([6, 1, 3, 3], 0))
    operands = {}
    for seed, (name, (shape, bound)) in enumerate(specs.items(), 1):
        values = formula(math.prod(shape), seed).reshape(shape)
        if bound > 0:
            operands[name] = ((values + 2) / 4 * bound).floor().long()
        else:
            operands[name] = (values.abs() + 0.5 if bound else values).requires_grad_()
    return operands


def make_cases(lengths, other):
    def each_of(f, *ragged):
        return torch.cat([f(*parts) for parts in zip(*(t.split(lengths) for t in ragged))])

    def pool(f, x):
        return each_of(lambda s: (f(s) if len(s) else s.sum(0))[None], x)

    def conv(x, weight, bias, before, after, dilation, stride=1):
        def one(s):
            if len(s) == 0 or before + len(s) + after <= (weight.shape[2] - 1) * dilation:
                return x.new_zeros(0, len(weight))
            groups = x.shape[1] // weight.shape[1]
            padded = F.pad(s.T, (before, after))
            return F.conv1d(padded, weight, bias, stride, 0, dilation, groups).T
        return each_of(one, x)

    def attend(q, k, v, q_lengths, k_lengths, heads, **options):
        def one(*parts):
            if len(parts[0]) == 0 or len(parts[1]) == 0:
                return q.new_zeros(len(parts[0]), v.shape[1])
            split = [t.unflatten(1, (heads, -1)).transpose(0, 1) for t in parts]
            return F.scaled_dot_product_attention(*split, **options).transpose(0, 1).flatten(1)
        return torch.cat(list(map(one, q.split(q_lengths), k.split(k_lengths), v.split(k_lengths))))

    def masked(q, k, v, k_lengths, kv_heads, mask):
        """`mask` makes PyTorch's mask from each key's position less each query's."""
        def one(*parts):
            if len(parts[0]) == 0 or len(parts[1]) == 0:
                return q.new_zeros(len(parts[0]), 3 // kv_heads * v.shape[1])
            split = [t.unflatten(1, (heads, -1)).transpose(0, 1)
                     for t, heads in zip(parts, (3, kv_heads, kv_heads))]
            distance = torch.arange(len(parts[1])) - torch.arange(len(parts[0]))[:, None]
            mixed = F.scaled_dot_product_attention(*split, mask(distance), enable_gqa=True)
            return mixed.transpose(0, 1).flatten(1)
        return torch.cat(list(map(one, q.split(lengths), k.split(k_lengths), v.split(k_lengths))))

    def windowed(q, k, v, k_lengths, kv_heads, window, ahead=0):
        return masked(q, k, v, k_lengths, kv_heads, lambda d: (d > -window) & (d <= ahead))

    def rotary(x, heads, base, interleaved):
        x = x.unflatten(1, (heads, -1))
        pairs = x.shape[2] // 2
        positions = torch.cat([torch.arange(length) for length in lengths])
        angles = positions[:, None, None] * base ** (-torch.arange(pairs) / pairs)
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, 2)
        turned = [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()]
        return torch.stack(turned, 3 if interleaved else 2).flatten(1)

    def power(s: torch.Tensor) -> torch.Tensor:
        if len(s) < 3:
            return s.new_zeros(0, 2)
        terms = torch.stft(s, 3, 2, window=torch.hann_window(3), center=False, return_complex=True)
        return terms.abs().square().T

    def channels_first(f, x, before=0, fill=0.0):
        """`f` of each sequence, after so many rows of `fill`. PyTorch refuses those too short."""
        def one(s):
            padded = F.pad(s.movedim(0, -1), (before, 0), value=fill).movedim(-1, 0)
            return f(padded.movedim(-1, 0)[None])[0].movedim(0, -1)

        def or_nothing(s):
            try:
                return one(s) if len(s) else nothing
            except RuntimeError:
                return nothing
        nothing = one(x.new_ones(200, *x.shape[1:])).detach()[:0]
        return each_of(or_nothing, x)

    def on_samples(f, x, *row):
        return channels_first(lambda s: f(s[0]).movedim(-1, 0)[None], x).reshape(-1, *row)

    def extended(x, before, after, mode):
        def one(s):
            if len(s) == 0:
                return s
            places = np.pad(np.arange(len(s)), (max(before, 0), after), mode)
            return s[places[max(-before, 0):]]
        return each_of(one, x)

    def stft(samples, size, hop, taper, pad=0):
        terms = torch.stft(F.pad(samples, (pad, pad)), size, hop, window=taper, center=False,
                           return_complex=True)
        return torch.view_as_real(terms.T).flatten(1)

    def istft(terms, size, hop, taper, pad=0):
        """`center` cuts half a frame off each end, so that Hann's zero is never divided by."""
        z = torch.view_as_complex(terms.T.unflatten(1, (-1, 2)).contiguous()).T
        samples = torch.istft(z, size, hop, window=taper, center=pad > 0)
        cut = max(pad - size // 2, 0)
        return samples[cut:len(samples) - cut, None]

    def across_the_height(picture, filter):
        fewer = F.conv1d(picture.transpose(1, 2), filter[:, :6], None, 2, 1).transpose(1, 2)
        states = [fewer.new_zeros(len(fewer), 13)]
        for cell in reversed(fewer.unbind(1)):
            states.append((states[-1] / 2 + cell / 8).tanh())
        return torch.stack(states[:0:-1], 1)

    def unpooled(volume):
        values, indices = F.max_pool3d(volume, (1, 2, 2), return_indices=True)
        return F.max_unpool3d(values, indices, (1, 2, 2), output_size=(3, 4, 5))

    def full_cross_entropy(x, ids, weights):
        # PyTorch gives class weights no gradient, so that comes from the definition.
        loss = F.cross_entropy(x, ids, weights.detach(), ignore_index=4, reduction="none",
                               label_smoothing=0.2)
        target = 0.8 * F.one_hot(ids, x.shape[1]).double() + 0.2 / x.shape[1]
        by_weights = -(weights * target * x.detach().log_softmax(1)).sum(1) * (ids != 4)
        return loss + by_weights - by_weights.detach()

    def soft_cross_entropy(x, y, gain):
        loss = F.cross_entropy(x, y.softmax(1), gain.abs().detach(), reduction="none",
                               label_smoothing=0.1)
        target = 0.9 * y.detach().softmax(1) + 0.1 / x.shape[1]
        by_weights = -(gain.abs() * target * x.detach().log_softmax(1)).sum(1)
        return loss + by_weights - by_weights.detach()

    owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    half = sum(lengths) // 2
    none = dict(reduction="none")
    return dict(
        Add=lambda x, y: x + y,
        AddRow=lambda x, gain: x + gain,
        AddColumn=lambda column, x: column + x,
        Subtract=lambda x, y: x - y,
        SubtractScalar=lambda x, scalar: x - scalar,
        Multiply=lambda x, y: x * y,
        Square=lambda x: x * x,
        MultiplyMiddle=lambda cube, middle: cube * middle,
        MultiplyPlane=lambda middle, plane: middle * plane,
        Divide=lambda x, positive: x / positive,
        DivideByRow=lambda x, weights: x / weights,
        Numbers=lambda positive: 2 / positive - (3 - positive) * 0.5 + -positive / 4,
        Pow=lambda positive, y: positive**y,
        PowNumber=lambda x: x**3 + x**2,
        AddProduct=lambda x, y, z: torch.addcmul(-0.5 * x, y, z, value=2),
        AddProductBroadcast=lambda gain, y, scalar: torch.addcmul(gain, y, scalar),
        Tanh=lambda x: x.tanh(),
        Sigmoid=lambda x: x.sigmoid(),
        Relu=lambda x: x.relu(),
        LeakyRelu=lambda x: F.leaky_relu(x, 0.2),
        Gelu=lambda x: F.gelu(3 * x),
        GeluTanh=lambda x: F.gelu(3 * x, approximate="tanh"),
        Silu=lambda x: F.silu(x),
        Softplus=lambda x: F.softplus(5 * x),
        LogSigmoid=lambda x: F.logsigmoid(5 * x),
        Exp=lambda x: x.exp(),
        Log=lambda positive: positive.log(),
        Sqrt=lambda positive: positive.sqrt(),
        Abs=lambda x: x.abs(),
        Sin=lambda x: x.sin(),
        Cos=lambda x: x.cos(),
        Elu=lambda x: F.elu(x, 0.7),
        Log1p=lambda positive: (positive - 1.25).log1p(),
        Expm1=lambda x: x.expm1(),
        Erf=lambda x: x.erf(),
        Rsqrt=lambda positive: positive.rsqrt(),
        LogGamma=lambda positive: (positive * positive).lgamma(),
        Steps=lambda x: (2 * x).floor() + 8 * (4 * x).round() + x.sign() / 2,
        Atan2=lambda x, weights: x.atan2(weights) - 2 * weights.atan2(x),
        PowRoots=lambda positive: positive**0.5 + positive**-0.5 + positive**-2 + positive**0.3,
        DivideIds=lambda picks: (
            (picks - 9).div(4, rounding_mode="trunc") + 100 * (picks - 9).fmod(4)),
        Clamp=lambda x: x.clamp(-0.5, 1),
        Maximum=lambda x, y: x.maximum(y),
        Minimum=lambda x, gain: x.minimum(gain),
        Where=lambda truth, x, y: torch.where(truth != 0, x, y),
        WhereByRow=lambda column, x, gain: torch.where(column < 0, x, gain),
        Order=lambda x, y: (x < y) + 2 * (x >= 0.5) + 4 * (y > x * x),
        Equality=lambda picks: (picks == 3) + 2 * (picks != 5) + 4 * (picks <= 7),
        CastToInt=lambda x: (x * 4).long(),
        OneHot=lambda ids: F.one_hot(ids, 13),
        MatMul=lambda x, matrix: x @ matrix,
        MatVec=lambda x, gain: x @ gain,
        BatchMatMul=lambda cube, matrices: cube @ matrices,
        MatMulHeads=lambda cube, plane: cube[:, :, None] @ torch.stack([plane, plane * plane], -1),
        MatMulLarge=lambda x: outer(x, 13) @ outer(x.tanh(), 13),
        EinsumOuter=lambda cube, middle: torch.einsum("bhk,bgv->bhkgv", cube, middle),
        EinsumRead=lambda cube, x: torch.einsum("bhk,bk->bh", cube, x[:, : cube.size(2)]),
        EinsumWeight=lambda cube, plane: torch.einsum("bhk,hk->bk", cube, plane),
        EinsumThree=lambda cube, plane, middle: torch.einsum(
            "bhk,gk,bgv->bhv", cube, plane, middle),
        RoutedAffine=lambda x, experts, route: torch.einsum("nkoi,ni->nko", experts[route], x),
        RoutedAffineEach=lambda x, experts, route: torch.einsum(
            "nkoi,nki->nko", experts[route], torch.stack([x, x.sin()], 1)),
        Affine=lambda x, table, bias: F.linear(x, table, bias),
        Concat=lambda x, column, y: torch.cat([x, column, y], 1),
        ConcatInner=lambda cube, middle: torch.cat([cube, middle], -1),
        ConcatRows=lambda x, y: torch.cat([x, y]),
        Stack=lambda x, y: torch.stack([x, y], -1),
        Slice=lambda x: x[:, 2:-3],
        SliceInner=lambda cube: cube[:, :, 1:4],
        SliceStep=lambda x: x[:, 1:-2:3],
        SliceStepInner=lambda volume: volume[:, :, :, ::2],
        Flip=lambda cube: cube.flip(-1) * cube.flip(1),
        FlipRows=lambda table: table.flip(0),
        SliceRows=lambda x: x[:half],
        Split=lambda x: x.chunk(3, 1)[0] * x.chunk(3, 1)[2],
        SplitSizes=lambda cube: cube.split([2, 0, cube.shape[2] - 3, 1], -1)[2],
        Reshape=lambda cube: cube.reshape(len(cube), -1, 3),
        Unsqueeze=lambda x: x.unsqueeze(1).unsqueeze(-1),
        Squeeze=lambda middle: middle.squeeze(-1),
        Transpose=lambda x: x.T,
        Permute=lambda volume: volume.permute(0, 3, 1, -1, 2),
        Gather=lambda table, ids: table[ids],
        GatherColumns=lambda x, columns: x[:, columns],
        GatherAlong=lambda x, picks: x.gather(1, picks),
        Lookup=lambda table, ids: F.embedding(ids, table),
        TopK=lambda x: x.topk(4).values,
        BottomK=lambda cube: cube.topk(2, 1, largest=False).indices,
        Sort=lambda x: x.sort().values,
        SortDown=lambda cube: cube.sort(1, descending=True).indices,
        IndexCopy=lambda x, y: x.index_copy(0, 2 * torch.arange(half).flip(0), y[:half]),
        IndexAdd=lambda table, ids, x: table.index_add(0, ids, x),
        SumAll=lambda positive: positive.sum(),
        MeanAll=lambda positive: positive.mean(),
        SumRows=lambda x: x.sum(0),
        Sum=lambda x: x.sum(1),
        SumIds=lambda picks: picks.sum(1) + picks.amax(1) - picks.amin(1) * picks.argmax(1),
        Mean=lambda cube: cube.mean(1, keepdim=True),
        Variance=lambda cube: cube.var(-1),
        VarianceAll=lambda x: x.var(correction=0),
        Max=lambda x: x.max(-1).values,
        MaxRows=lambda x: x.max(0).values,
        Min=lambda cube: cube.min(1).values,
        Argmax=lambda x: x.argmax(1),
        Argmin=lambda cube: cube.argmin(1),
        LogSumExp=lambda x: x.logsumexp(1),
        LogSumExpMiddle=lambda cube: cube.logsumexp(1),
        Softmax=lambda x: x.softmax(1),
        SoftmaxRows=lambda x: x.softmax(0),
        LogSoftmax=lambda cube: cube.log_softmax(2),
        LogSoftmaxMiddle=lambda cube: cube.log_softmax(1),
        LayerNorm=lambda x, gain, weights: F.layer_norm(x, gain.shape, gain, weights),
        LayerNormBare=lambda cube: F.layer_norm(cube, cube.shape[2:], eps=0.1),
        LayerNormBias=lambda cube, plane: F.layer_norm(cube, plane.shape) + plane,
        RmsNorm=lambda x, gain: F.rms_norm(x, gain.shape, gain, 1e-5),
        GroupNorm=lambda x, gain, weights: F.group_norm(x, 3, gain, weights),
        GroupNormBare=lambda volume: F.group_norm(volume, 2, eps=0.1),
        BatchNormalization=lambda x, gain, weights: F.batch_norm(
            x, None, None, gain, weights, training=True) + x,
        EuclideanNorm=lambda cube: torch.linalg.vector_norm(cube, dim=-1),
        EuclideanNormMiddle=lambda volume: torch.linalg.vector_norm(volume, dim=2, keepdim=True),
        EuclideanNormOfRow=lambda x: torch.linalg.vector_norm(x, dim=1),
        EuclideanNormRows=lambda x: torch.linalg.vector_norm(x, dim=0),
        UnitNormalize=lambda x: F.normalize(x),
        UnitNormalizeMiddle=lambda volume: F.normalize(volume, dim=2),
        UnitNormalizeRows=lambda vector: F.normalize(vector, dim=0),
        CumulativeSum=lambda x: x.cumsum(1) + x,
        CumulativeSumMiddle=lambda cube: cube.cumsum(1),
        CumulativeSumIds=lambda picks: picks.cumsum(0),
        CrossEntropy=lambda x, labels: F.cross_entropy(x, labels, **none),
        CrossEntropySmooth=lambda x, labels: F.cross_entropy(
            x, labels, label_smoothing=0.1, **none),
        CrossEntropyFull=full_cross_entropy,
        CrossEntropySoft=soft_cross_entropy,
        MseLoss=lambda x, y: F.mse_loss(x, y, **none).mean(1),
        L1Loss=lambda cube: F.l1_loss(cube, cube * cube, **none).mean((1, 2)),
        HuberLoss=lambda x, y: F.huber_loss(x, y, delta=0.7, **none).mean(1),
        BinaryCrossEntropy=lambda x, positive: F.binary_cross_entropy_with_logits(
            4 * x, positive / 3, pos_weight=torch.tensor(2.5), **none).mean(1),
        MaxPool3d=lambda volume: F.max_pool3d(volume, 3, (1, 2, 2), 1),
        MaxPool3dIndices=lambda volume: F.max_pool3d(
            volume, 2, dilation=(1, 1, 2), ceil_mode=True, return_indices=True)[1],
        MaxUnpool3d=unpooled,
        PoolSum=lambda x: pool(lambda s: s.sum(0), x),
        PoolMean=lambda cube: pool(lambda s: s.mean(0), cube),
        PoolSqrt=lambda column: pool(lambda s: s.sum(0) / len(s)**0.5, column),
        PoolMax=lambda x: pool(lambda s: s.max(0).values, x),
        PoolFirst=lambda x: pool(lambda s: s[0], x),
        PoolLast=lambda x: pool(lambda s: s[-1], x),
        SequenceSoftmax=lambda x: each_of(lambda s: s.softmax(0), x),
        SequenceSoftmaxColumn=lambda column: each_of(lambda s: s.softmax(0), column),
        SequenceLogSoftmax=lambda x: each_of(lambda s: s.log_softmax(0), x),
        SequenceArgmax=lambda x: each_of(
            lambda s: s.argmax(0, True) if len(s) else torch.full((1, s.shape[1]), -1), x),
        SequenceGather=lambda x, vector: each_of(
            lambda s, v: (s[v.argmax()] if len(s) else s.sum(0))[None], x, vector),
        Rotary=lambda x: rotary(torch.cat([x, x * x], 1), 3, 1e4, False),
        RotaryInterleaved=lambda x: rotary(x[:, :20], 2, 50, True),
        SequenceCumulativeSum=lambda x: each_of(lambda s: s.cumsum(0), x) + x,
        ExpandAs=lambda each, ids: each[owner],
        Reverse=lambda x: each_of(lambda s: s.flip(0), x),
        SequenceConcat=lambda x, keys: torch.cat(
            [part for pair in zip(x.split(lengths), keys.split(other)) for part in pair]),
        SequenceSlice=lambda x: each_of(lambda s: s[1:-1], x),
        SequenceReshape=lambda x: x.reshape(-1, 3),
        SequenceErase=lambda ids: ids[~torch.isin(ids, torch.tensor([4, 2, 9]))],
        SequenceScatter=lambda each, labels, vector: each.index_put((owner, labels), vector, True),
        Positions=lambda ids: each_of(lambda s: torch.arange(len(s)), ids),
        Pad=lambda vector, scalar: each_of(
            lambda s: torch.cat([s, scalar.expand(151 - len(s))])[None], vector),
        Unpad=lambda vector: vector * 1,
        Mask=lambda ids: (torch.arange(15) < ids[:, None]).long(),
        Conv=lambda x, filter, bias: conv(x, filter, bias, 1, 1, 1),
        ConvCausal=lambda x, filter: conv(x, filter, None, 4, 0, 2),
        ConvStrided=lambda x, filter, bias: conv(x, filter, bias, 1, 1, 2, stride=2),
        ConvGrouped=lambda x, thirds, offsets: conv(x, thirds, offsets, 1, 0, 1, stride=3),
        ConvNarrowGroups=lambda x, narrow: conv(x, narrow, None, 3, 3, 1, stride=2),
        Windows=lambda x: each_of(
            lambda s: F.pad(s, (0, 0, 2, 1)).unfold(0, 3, 2)[:(len(s) + 1) // 2], x),
        ConvDepthwise=lambda x, taps, gain: conv(x, taps, gain, 4, 0, 1) + x,
        ConvolveWindows=lambda cube, plane: (cube * plane).sum(1) + plane.sum(0),
        Conv2d=lambda picture, stencil, halves: channels_first(
            lambda s: F.conv2d(s, stencil, halves, (1, 2), 1), picture),
        Conv2dValid=lambda picture, stencil: channels_first(
            lambda s: F.conv2d(s, stencil, None, (2, 1), 0, (1, 2)), picture),
        Conv2dCausal=lambda picture, paired, halves: channels_first(
            lambda s: F.conv2d(s, paired, halves, 1, (0, 2), (2, 1), 2), picture, before=4),
        Conv2dDepthwise=lambda picture, single: picture + channels_first(
            lambda s: F.conv2d(s, single, None, 1, 1, 1, 6), picture),
        Conv2dPointwise=lambda picture, stencil: channels_first(
            lambda s: F.conv2d(s, stencil[..., :1]), picture, before=1),
        Conv2dOfOneChannel=lambda x, single: channels_first(
            lambda s: F.conv2d(s, single, None, 2, 1), x[..., None]),
        Transposed=lambda x, filter, gain: channels_first(
            lambda s: F.conv_transpose1d(s, filter, gain, 2, 2), x[:, :13]),
        TransposedNarrow=lambda x, taps: channels_first(
            lambda s: F.conv_transpose1d(s, taps, None, 3, 1, 2), x),
        TransposedGrouped=lambda x, thirds, gain: channels_first(
            lambda s: F.conv_transpose1d(s, thirds, gain, 2, 1, 2, 3, 3), x[:, :12]),
        TransposedDepthwise=lambda x, taps, gain: channels_first(
            lambda s: F.conv_transpose1d(s, taps, gain, 7, groups=len(taps)), x),
        Transposed2d=lambda picture, paired: channels_first(
            lambda s: F.conv_transpose2d(s, paired, None, (2, 3), (0, 1), (1, 2)),
            picture[..., :4]),
        Transposed2dGrouped=lambda picture, single, halves: channels_first(
            lambda s: F.conv_transpose2d(s, torch.cat([single, single.sin()], 1), halves, (1, 2),
                                         (2, 1), 0, 2, (2, 1)), picture),
        Transposed2dUnstrided=lambda picture, single: channels_first(
            lambda s: F.conv_transpose2d(s, single, None, 1, (3, 1), 0, 6, 2), picture),
        MaxPool1d=lambda cube: channels_first(lambda s: F.max_pool2d(s, (2, 1)), cube),
        MaxPool1dCausal=lambda x: channels_first(
            lambda s: F.max_pool1d(s, 3, 1, 0, 2), x, before=4, fill=-math.inf),
        MaxPool2d=lambda cube: channels_first(lambda s: F.max_pool2d(s, 2), cube),
        MaxPool2dOverlapping=lambda picture: channels_first(
            lambda s: F.max_pool2d(s, (3, 2), (2, 1), 1, (1, 2)), picture),
        MeanPool1d=lambda cube: channels_first(
            lambda s: F.avg_pool2d(s, (3, 1), (2, 1), (1, 0)), cube),
        MeanPool2d=lambda picture: channels_first(
            lambda s: F.avg_pool2d(s, (2, 3), padding=(0, 1)), picture),
        Extend=lambda x: each_of(lambda s: F.pad(s, (0, 0, 2, 1), value=1.5), x),
        Tail=lambda x: each_of(lambda s: s[-2:], x),
        ExtendReflecting=lambda cube: extended(cube, 2, 3, "reflect"),
        ExtendEdge=lambda x: extended(x, -1, 2, "edge"),
        PadConstant=lambda cube: F.pad(cube, (2, -1), value=1.5),
        PadReflecting=lambda picture: F.pad(picture, (0, 0, 2, 3), "reflect"),
        PadEdge=lambda x: F.pad(x, (3, 1), "replicate"),
        Spectrum=lambda x, gain: on_samples(
            lambda s: stft(s.T.flatten(), len(gain), 8, gain), x, len(gain) // 2 + 1, 2),
        SpectrumPadded=lambda vector: on_samples(
            lambda s: stft(s[0], 4, 1, torch.hann_window(4), 3), vector[:, None], 3, 2),
        InverseSpectrum=lambda matrices, weights: on_samples(
            lambda s: istft(s, 12, 5, weights[:12]), matrices[:, :7].flatten(1)),
        InverseSpectrumPadded=lambda matrices: on_samples(
            lambda s: istft(s, 9, 3, torch.hann_window(9), 6), matrices[:, :5].flatten(1)),
        WithinRows=across_the_height,
        BatchNormalization2d=lambda picture, single: F.batch_norm(
            picture.permute(2, 0, 1)[None].contiguous(), None, None,
            single[:, 0, 0, 0].contiguous(), single[:, 0, 0, 1].contiguous(),
            True)[0].permute(1, 2, 0).contiguous(),
        PowerSpectrum=lambda vector: each_of(power, vector),
        OuterAdd=lambda x, keys: torch.cat([(a[:, None, :19] + b[:, 1:20]).tanh().sum(1)
                                            for a, b in zip(x.split(lengths), keys.split(other))]),
        OuterDot=lambda x, keys: torch.cat(
            [(a @ b.T / 8).tanh().sum(1) for a, b in zip(x.split(lengths), keys.split(other))]),
        Parse=lambda x, y: each_of(
            lambda a, b: (a @ b.T / 8).log_softmax(1).amax(1) if len(a) else a.sum(1), x, y),
        SelfAttention=lambda x, y, z: attend(x, y, z, lengths, lengths, 3),
        CausalAttention=lambda x: attend(x, x, x, lengths, lengths, 1, is_causal=True, scale=0.05),
        CrossAttention=lambda x, keys, values: attend(
            x, keys, values, lengths, other, 3, is_causal=True),
        WindowedAttention=lambda x, y, z: windowed(x, y, z, lengths, 3, 3),
        GroupedAttention=lambda x, keys, values: windowed(
            x, keys.chunk(3, 1)[1], values, other, 1, 40),
        LookaheadAttention=lambda x, y, z: windowed(x, y, z, lengths, 3, 3, ahead=2),
        AlibiAttention=lambda x, slopes: masked(
            x, x, x, lengths, 3,
            lambda d: (-slopes[:, None, None] / 8 * d.abs()).masked_fill(d > 0, -math.inf)),
        BiasedAttention=lambda x, keys, values, slopes, distances: masked(
            x, keys.chunk(3, 1)[1], values, other, 1,
            lambda d: distances[:, d.clamp(-2, 2) + 2] - slopes[:, None, None] / 32 * d.abs()),
        DecoderAttention=lambda each, keys, values: attend(each, keys, values, 1, other, 1),
    )


def digest(tensor):
    flat = tensor.detach().double().flatten()
    n = len(flat)
    sums = [flat @ formula(n, seed) for seed in (101, 102)]
    numbers = [flat.norm(), *sums, flat[0], flat[n // 3], flat[-1]]
    return " ".join([str(tensor.dim()), *map(str, tensor.shape), *(f"{x:.10g}" for x in numbers)])


def main():
    with open("testdata/ops.txt", "w") as out:
        for size, d in (("small", 21), ("large", 111)):
            lengths = [3, 0, 1, 5, 2]
            if size == "large":
                lengths += [151 if i == 9 else i * 7 % 13 for i in range(240)]
            other = lengths[1:] + lengths[:1]
            if size == "large":
                other[14] = 101
            operands = make_operands(lengths, other, d)
            for name, function in make_cases(lengths, other).items():
                inputs = [operands[key] for key in inspect.signature(function).parameters]
                results = [function(*inputs)]
                if results[0].is_floating_point():
                    seed = formula(results[0].numel(), 0).reshape(results[0].shape)
                    floats = [t for t in inputs if t.is_floating_point()]
                    results += torch.autograd.grad(results[0], floats, seed, materialize_grads=True)
                print(f"{size}/{name}", *map(digest, results), file=out)


if __name__ == "__main__":
    main()
