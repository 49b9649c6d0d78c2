"""The 3D convolutions of the video VQ-VAE. They compute the same functions as the original code, but faster."""

from collections.abc import Iterable
from functools import partial
from itertools import product
from math import prod
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..utils.devices import has_numba

Stride = tuple[int, int, int]
_MIN_KERNEL_CHANNELS, _MIN_KERNEL_POSITIONS = 96, 4096


def _compute_front_padding(kernel_size: int, stride: Stride) -> Stride:
    """The original code pads each axis by `kernel_size - stride` in total. If that is odd, the front gets more."""
    time, height, width = ((kernel_size - step + 1) // 2 for step in stride)
    return time, height, width


def _slice_volume(x: torch.Tensor, slices: Iterable[slice]) -> torch.Tensor:
    """Apply `slices` to the last three axes."""
    time, height, width = slices
    return x[..., time, height, width]


def _convolve_padded(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, stride: Stride, front_padding: Stride
) -> torch.Tensor:
    """Convolve with `front_padding` zeros before each axis, so that each output length is `length // stride`.

    Symmetric padding followed by cropping gives that result without copying the input.
    """
    padding = [
        max(front, kernel - step - front) for front, kernel, step in zip(front_padding, weight.shape[2:], stride)
    ]
    output_slices = [
        slice(pad - front, pad - front + length // step)
        for pad, front, length, step in zip(padding, front_padding, x.shape[2:], stride)
    ]
    if torch.is_grad_enabled() and x.is_cpu:
        # Pad time explicitly: with two frames, conv3d's own padding gives wrong bfloat16 gradients.
        x, padding = F.pad(x, (0, 0, 0, 0, padding[0], padding[0])), [0, *padding[1:]]
    output = F.conv3d(x.contiguous(memory_format=torch.channels_last_3d), weight, bias, stride, padding)
    cropped = _slice_volume(output, output_slices)
    return output if cropped.shape == output.shape else cropped  # an in-place ReLU on a view copies its gradient


def _convolve_into(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, front_padding: Stride, target: torch.Tensor
) -> None:
    target.copy_(_convolve_padded(x, weight, bias, (1, 1, 1), front_padding).relu_())


def _should_use_cpu_kernels(x: torch.Tensor, channel_count: int, position_count: int) -> bool:
    """The numba kernels do float32 inference. They amortize their compilation only on large layers and inputs."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = channel_count >= _MIN_KERNEL_CHANNELS and position_count >= _MIN_KERNEL_POSITIONS
    return x.is_cpu and is_float32 and is_large and not torch.is_grad_enabled() and has_numba()


class _TemporalWinograd:
    """Convolves one input with kernels of three frames by Winograd's method: four products for two frames, not six."""

    def __init__(self, x: torch.Tensor) -> None:
        padded = F.pad(x.movedim(1, -1), (0, 0, 0, 0, 0, 0, 1, 1))
        a, b, c, d = (padded[:, first : first + x.shape[2] : 2].movedim(-1, 1) for first in range(4))
        self.inputs = a - c, b + c, c - b, b - d

    def __call__(
        self, weight: torch.Tensor, bias: torch.Tensor | None, front_padding: Stride, target: torch.Tensor
    ) -> None:
        """Write the result, after a ReLU, into `target`."""
        a, b, c = weight.split(1, dim=2)
        kernels, biases = (a, (a + b + c) / 2, (a - b + c) / 2, c), (None, bias, None, None)
        p, q, r, s = (
            _convolve_padded(x, kernel, kernel_bias, stride=(1, 1, 1), front_padding=(0, *front_padding[1:]))
            for x, kernel, kernel_bias in zip(self.inputs, kernels, biases)
        )
        torch.clamp(p.add_(q).add_(r), min=0, out=target[:, :, 0::2])
        torch.clamp(q.sub_(r).sub_(s), min=0, out=target[:, :, 1::2])


class Convolution(nn.Conv3d):
    """A 3D convolution with "same" padding: each output length is the input length divided by the stride.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The kernel size along all three axes.
        stride: The stride for time, height and width.
        *args, **options: As for `nn.Conv3d`, because peft creates an adapter's layers with this class. Only `bias` may
            differ from its default.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Stride,
        stride: Stride = (1, 1, 1),
        *args: Any,
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, *args, **options)
        self.strides, self.front_padding = stride, _compute_front_padding(self.kernel_size[0], stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Convolve `x` `(batch_size, in_channels, T, H, W)` to `(batch_size, out_channels, T', H', W')`."""
        weight: torch.Tensor = self.weight
        position_count = prod(x.shape[2:]) // prod(self.strides)
        if self.kernel_size[0] == 3 and _should_use_cpu_kernels(x, self.in_channels, position_count):
            from ..kernels.cpu_convolution import convolve_winograd

            return convolve_winograd(x, weight, self.bias, self.strides, self.front_padding, is_transposed=False)
        if self.in_channels == 3:  # bfloat16 instructions need a multiple of 2 channels, and tensor cores of 8
            padding = 0, 5 if x.is_cuda else 1
            x, weight = (F.pad(tensor.movedim(1, -1), padding).movedim(-1, 1) for tensor in (x, weight))
        return _convolve_padded(x, weight, self.bias, self.strides, self.front_padding)


class _OverlapAdd(torch.autograd.Function):
    """Sums taps `(channels, k, k, k, batch, T, H, W)` at their offsets, into float32 `(channels, batch, T', H', W')`.

    Autograd would copy the whole gradient once for each tap. This backward pass is one strided copy.
    """

    @staticmethod
    def forward(context: Any, taps: torch.Tensor, stride: Stride) -> torch.Tensor:
        kernel, sizes = taps.shape[1], taps.shape[5:]
        context.kernel, context.stride, context.dtype = kernel, stride, taps.dtype
        extent = [(length - 1) * step + kernel for length, step in zip(sizes, stride)]
        output = taps.new_zeros(len(taps), taps.shape[4], *extent, dtype=torch.float32)
        for offsets, tap in zip(product(range(kernel), repeat=3), taps.flatten(1, 3).unbind(1)):
            slices = (slice(first, first + length * step, step) for first, length, step in zip(offsets, sizes, stride))
            _slice_volume(output, slices).add_(tap)
        return output

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        gradient = gradient.to(context.dtype)
        for axis, step in enumerate(context.stride, 2):
            gradient = gradient.unfold(axis, context.kernel, step)
        return gradient.permute(0, 5, 6, 7, 1, 2, 3, 4).contiguous(), None


class Upsampling(nn.ConvTranspose3d):
    """A transposed 3D convolution and, unless it outputs RGB, a ReLU. On a CPU, torch's own is 4 times slower.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels. 3 means RGB.
        kernel_size: The kernel size along all three axes.
        stride: The upsampling factor for time, height and width.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: Stride) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride)
        self.crop_offsets = [
            kernel_size - 1 - front_padding * step
            for front_padding, step in zip(_compute_front_padding(kernel_size, stride), stride)
        ]

    def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        """Upsample `x` `(batch_size, in_channels, T, H, W)` to `(batch_size, out_channels, T', H', W')`."""
        if self.out_channels == 3:
            output_slices = (
                slice(first, first + length * step)
                for first, length, step in zip(self.crop_offsets, x.shape[2:], self.stride)
            )
            return _slice_volume(self._convolve_as_matmul(x), output_slices)
        if x.is_cuda:
            return self._convolve_transposed(x)
        if self.kernel_size[0] == 3 and _should_use_cpu_kernels(x, self.in_channels, prod(x.shape[2:])):
            from ..kernels.cpu_convolution import convolve_winograd

            return convolve_winograd(
                x, self.weight, self.bias, self.stride, tuple(self.crop_offsets), is_transposed=True
            )
        sizes = [length * step for length, step in zip(x.shape[2:], self.stride)]
        dtype = torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
        output = x.new_empty(len(x), *sizes, self.out_channels, dtype=dtype).movedim(-1, 1)
        supports_pairs = self.kernel_size[0] == 3 and self.stride[0] == 1 and x.shape[2] % 2 == 0
        convolve = (
            _TemporalWinograd(x) if supports_pairs and not torch.is_grad_enabled() else partial(_convolve_into, x)
        )
        # Each phase of the output, such as odd rows with even columns, is a convolution with a subset of the taps.
        for phase in product(*map(range, self.stride)):
            shifted_phase = [offset + first for offset, first in zip(phase, self.crop_offsets)]
            weight = _slice_volume(
                self.weight, (slice(index % step, None, step) for index, step in zip(shifted_phase, self.stride))
            )
            time, height, width = (
                taps - 1 - index // step for taps, index, step in zip(weight.shape[2:], shifted_phase, self.stride)
            )
            target = _slice_volume(output, (slice(offset, None, step) for offset, step in zip(phase, self.stride)))
            convolve(weight.transpose(0, 1).flip(2, 3, 4), self.bias, (time, height, width), target)
        return output

    def _convolve_transposed(self, x: torch.Tensor) -> torch.Tensor:
        """cuDNN splits a transposed convolution into phases itself, so a GPU needs only the channels-last layout."""
        x = x.contiguous(memory_format=torch.channels_last_3d)
        output = F.conv_transpose3d(x, self.weight, self.bias, self.stride, self.crop_offsets)
        excess = [actual - length * step for actual, length, step in zip(output.shape[2:], x.shape[2:], self.stride)]
        if any(excess):  # unlike a slice, negative padding keeps the gradient channels-last
            output = F.pad(output, (0, -excess[2], 0, -excess[1], 0, -excess[0]))
        return output.relu_()

    def _convolve_as_matmul(self, x: torch.Tensor) -> torch.Tensor:
        """With three output channels, convolution kernels leave most SIMD lanes idle. One product gives every tap."""
        if _should_use_cpu_kernels(x, self.in_channels, prod(x.shape[2:])):
            from ..kernels.cpu_convolution import convolve_transposed_narrow

            full = convolve_transposed_narrow(x, self.weight, self.stride)
        else:
            taps = self.weight.flatten(1).T.contiguous() @ x.movedim(1, -1).flatten(0, -2).T
            taps = taps.view(3, *self.kernel_size, len(x), *x.shape[2:])
            full = _OverlapAdd.apply(taps, self.stride).transpose(0, 1)
        assert self.bias is not None
        return full + self.bias.view(3, 1, 1, 1)
