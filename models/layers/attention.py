"""Causal attention with full, chunked and sliding-window patterns, and dropout that is fast on a CPU."""

from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

_QUERY_CHUNK_SIZE = 128


def to_autocast_dtype(x: torch.Tensor) -> torch.Tensor:
    """Cast the residual stream to the autocast dtype. In float32, it would double the memory traffic between blocks.

    Args:
        x: A float tensor.

    Returns:
        `x` in the autocast dtype of its device, or unchanged if autocast is disabled.
    """
    return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x


def _sample_dropout_mask(x: torch.Tensor, probability: float) -> torch.Tensor:
    """Return a scaled mask like CPU tensor `x`, from one random byte a value. That rounds `probability` to 1/256."""
    threshold = min(round(256 * probability), 255)
    noise = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)[: x.numel()]
    return noise.view(x.shape).ge_(threshold).to(x.dtype).mul_(256 / (256 - threshold))


def apply_dropout(x: torch.Tensor, probability: float) -> torch.Tensor:
    """Apply dropout. On a CPU, it samples one byte for each value, where torch samples a double.

    Args:
        x: A float tensor.
        probability: The probability of zeroing a value. Pass 0 in eval mode.

    Returns:
        A tensor like `x`, with the same expected value.
    """
    if not probability or x.device.type != "cpu":
        return F.dropout(x, probability) if probability else x
    return x * _sample_dropout_mask(x, probability)


class _AttentionWithDropout(torch.autograd.Function):
    """Causal attention on `(batch_size * heads, length, head_size)`, for scaled queries.

    torch's CPU kernel has no dropout, and its fallback computes the masked half too, in float32. The backward pass is
    explicit, because autograd would pad the gradient of each slice of the keys and values with zeros.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(context: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> Any:
        mask = query.new_full((_QUERY_CHUNK_SIZE,) * 2, -torch.inf).triu(1)
        outputs, weights = [], []  # `weights` alternates each chunk's probabilities before and after dropout
        for start in range(0, query.shape[1], _QUERY_CHUNK_SIZE):
            end = min(start + _QUERY_CHUNK_SIZE, query.shape[1])
            scores = query[:, start:end] @ key[:, :end].mT
            scores[:, :, start:] += mask[: end - start, : end - start]
            probabilities = scores.softmax(-1)
            weights += [probabilities, _sample_dropout_mask(probabilities, dropout).mul_(probabilities)]
            outputs.append(weights[-1] @ value[:, :end])
        context.save_for_backward(query, key, value, *weights)
        return torch.cat(outputs, 1)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, None]:
        query, key, value, *weights = context.saved_tensors
        query_gradients, key_gradient, value_gradient = [], torch.zeros_like(key), torch.zeros_like(value)
        chunks = query.split(_QUERY_CHUNK_SIZE, 1), gradient.split(_QUERY_CHUNK_SIZE, 1), weights[::2], weights[1::2]
        for queries, output_gradient, probabilities, dropped in zip(*chunks):
            end = dropped.shape[2]
            score_gradient = (output_gradient @ value[:, :end].mT).mul_(dropped)
            score_gradient.addcmul_(probabilities, score_gradient.sum(-1, keepdim=True), value=-1)
            query_gradients.append(score_gradient @ key[:, :end])
            key_gradient[:, :end] += score_gradient.mT @ queries
            value_gradient[:, :end] += dropped.mT @ output_gradient
        return torch.cat(query_gradients, 1), key_gradient, value_gradient, None


def _attend_with_dropout(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> torch.Tensor:
    inputs = (to_autocast_dtype(tensor).flatten(0, 1) for tensor in (query * query.shape[3] ** -0.5, key, value))
    return _AttentionWithDropout.apply(*inputs, dropout).view(query.shape)


class AttentionWindow(NamedTuple):
    """A local attention pattern for a prompt that is followed by chunks, such as video frames.

    A position attends to the prompt, the previous chunk, and the current chunk up to itself.

    Attributes:
        prompt_length: The number of positions in the prompt.
        chunk_length: The number of positions in a chunk.
    """

    prompt_length: int
    chunk_length: int

    def get_start(self, position: Any) -> Any:
        """Find the start of the previous chunk, which is the first visible position after the prompt.

        Args:
            position: An int or an integer tensor. For the first two chunks, the result is at most `prompt_length`.

        Returns:
            A position of the same type.
        """
        return self.prompt_length + ((position - self.prompt_length) // self.chunk_length - 1) * self.chunk_length


def compute_causal_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, window: AttentionWindow | None, dropout: float = 0.0
) -> torch.Tensor:
    """Compute causal attention, either for all positions or for only the last one.

    Args:
        query: `(batch_size, num_heads, query_count, head_size)`, where `query_count` is `length` or 1.
        key: `(batch_size, num_heads, length, head_size)`.
        value: Like `key`.
        window: The local attention pattern, or None for full attention.
        dropout: The dropout probability of the attention weights.

    Returns:
        A tensor with the shape of `query`.
    """
    length = key.shape[2]
    if window is None or length <= window.prompt_length + 2 * window.chunk_length:
        if dropout and query.device.type == "cpu":
            return _attend_with_dropout(query, key, value, dropout)
        return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=query.shape[2] > 1)
    if query.shape[2] == 1:
        start = window.get_start(length - 1)
        key, value = (torch.cat([x[:, :, : window.prompt_length], x[:, :, start:]], 2) for x in (key, value))
        return F.scaled_dot_product_attention(query, key, value)
    return _compute_chunked_attention(query, key, value, window, dropout)


def _compute_chunked_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, window: AttentionWindow, dropout: float
) -> torch.Tensor:
    """Attend for all positions, with the chunks as a batch axis. Only whole chunks may follow the prompt."""
    prompt_length, chunk_length = window
    target_length = key.shape[2] - prompt_length
    chunk_count = target_length // chunk_length
    prompt_queries, queries = query.split([prompt_length, target_length], 2)
    prompt_keys, keys = key.split([prompt_length, target_length], 2)
    prompt_values, values = value.split([prompt_length, target_length], 2)

    def split_chunks(x: torch.Tensor) -> torch.Tensor:
        return x.reshape(-1, chunk_count, chunk_length, x.shape[3])

    def gather_context(prompt: torch.Tensor, chunks: torch.Tensor) -> torch.Tensor:
        repeated_prompt = prompt.flatten(0, 1)[:, None].expand(-1, chunk_count, -1, -1)
        return torch.cat([repeated_prompt, chunks.roll(1, 1), chunks], 2)

    mask = query.new_full((chunk_count, chunk_length, prompt_length + 2 * chunk_length), -torch.inf)
    mask = mask.triu(prompt_length + chunk_length + 1)
    mask[0, :, prompt_length : prompt_length + chunk_length] = -torch.inf  # the first chunk has no predecessor
    # On a CPU, `scaled_dot_product_attention` is three times slower than explicit products for blocks this small.
    scores = (split_chunks(queries) * query.shape[3] ** -0.5) @ gather_context(prompt_keys, split_chunks(keys)).mT
    probabilities = apply_dropout((scores + mask).softmax(-1), dropout)
    outputs = (probabilities @ gather_context(prompt_values, split_chunks(values))).reshape(queries.shape)
    prompt_outputs = compute_causal_attention(prompt_queries, prompt_keys, prompt_values, None, dropout)
    return torch.cat([prompt_outputs, outputs], 2)


def compute_sliding_window_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, window_size: int
) -> torch.Tensor:
    """Compute causal attention over a sliding window, in time that is linear in the length.

    Args:
        query: `(batch_size, num_heads, length, head_size)`.
        key: Like `query`.
        value: Like `query`.
        window_size: The number of most recent positions that a position attends to, including itself.

    Returns:
        A tensor with the shape of `query`.
    """
    outputs, positions = [], torch.arange(key.shape[2], device=key.device)
    for start in range(0, key.shape[2], _QUERY_CHUNK_SIZE):
        query_slice = slice(start, start + _QUERY_CHUNK_SIZE)
        key_slice = slice(max(start - window_size, 0), start + _QUERY_CHUNK_SIZE)
        distance = positions[query_slice, None] - positions[key_slice]
        visible = (distance >= 0) & (distance < window_size)
        keys, values = key[:, :, key_slice], value[:, :, key_slice]
        outputs.append(F.scaled_dot_product_attention(query[:, :, query_slice], keys, values, visible))
    return torch.cat(outputs, 2)
