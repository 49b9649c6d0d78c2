"""Muon for hidden weight matrices and AdamW for all other parameters, as a single optimizer for `Trainer`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from transformers import TrainingArguments

from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.utils.devices import has_fast_bfloat16

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def orthogonalize_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """Move the singular values of matrices close to 1 by Newton-Schulz iteration (Jordan et al., 2024).

    Args:
        matrices: `(batch_size, rows, columns)`.

    Returns:
        The same shape, in bfloat16 if the device supports it natively, and otherwise in float32.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrices.shape[1] > matrices.shape[2]
    dtype = torch.bfloat16 if has_fast_bfloat16(matrices.device) else torch.float32
    x = (matrices.mT if is_tall else matrices).to(dtype)
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


class MuonWithAdamW(torch.optim.Optimizer):
    """Updates `model.get_hidden_matrices()` with Muon, and the other parameters with AdamW without weight decay.

    `torch.optim.Muon` always computes in bfloat16, which takes a third of a training step on a CPU that emulates it.

    Args:
        model: The model to optimize.
        args: Provides the learning rate of both, Muon's weight decay, and AdamW's betas and epsilon.
    """

    def __init__(self, model: MugenModel, args: TrainingArguments) -> None:
        matrices = model.get_hidden_matrices()
        matrix_ids = set(map(id, matrices))
        other_weights = [weight for weight in model.parameters() if id(weight) not in matrix_ids]
        betas = args.adam_beta1, args.adam_beta2
        self.adamw = torch.optim.AdamW(
            other_weights, lr=args.learning_rate, betas=betas, eps=args.adam_epsilon, weight_decay=0, fused=True
        )
        muon_group = {"params": matrices, "lr": args.learning_rate, "weight_decay": args.weight_decay}
        super().__init__([muon_group, self.adamw.param_groups[0]], {})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        """Update all parameters, batching matrices of equal shape. `closure` is ignored."""
        muon_group, adamw_group = self.param_groups
        # `load_state_dict` replaces the groups and the state, so rebind them at each step.
        self.adamw.param_groups = [adamw_group]
        self.adamw.state = self.state
        self.adamw.step()
        weights_by_shape = defaultdict(list)
        for weight in muon_group["params"]:
            if weight.grad is not None:
                if "momentum_buffer" not in self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
                weights_by_shape[weight.shape].append(weight)
        for shape, weights in weights_by_shape.items():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = orthogonalize_matrices(torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)))
            updates = updates.to(weights[0].dtype, memory_format=torch.contiguous_format).contiguous()
            scale = 0.2 * max(shape) ** 0.5  # matches AdamW's update RMS, so that both share a learning rate
            torch._foreach_mul_(weights, 1 - muon_group["lr"] * muon_group["weight_decay"])
            torch._foreach_sub_(weights, updates.unbind(), alpha=muon_group["lr"] * scale)
