"""The Muon optimizer, which converges in the few steps that CPU training allows."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

MOMENTUM = 0.937
_NEWTON_SCHULZ_BLOCK_ROWS = 64


class Muon(Optimizer):
    """Orthogonalized momentum (Jordan et al., 2024), with updates scaled to the RMS of AdamW's.

    `torch.optim.Muon` rejects convolution weights and always computes in bf16, which most laptops emulate.
    """

    def __init__(
        self, parameter_groups: list[dict[str, Any]], dtype: torch.dtype, momentum: float = MOMENTUM
    ) -> None:
        super().__init__(parameter_groups, {})
        self._momentum = momentum
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # Parameters of one shape are batched, because call overhead dominates in narrow networks.
            parameters_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            for parameter in group["params"]:
                parameters_by_shape[parameter.shape].append(parameter)
            for shape, parameters in parameters_by_shape.items():
                gradients = torch.stack([self._apply_momentum(parameter) for parameter in parameters])
                updates = _orthogonalize(gradients.flatten(2).to(self._dtype)).reshape(gradients.shape)
                step_size = 0.2 * math.sqrt(max(shape[0], shape[1:].numel())) * group["lr"]
                for parameter, update in zip(parameters, updates, strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.movedim(1, -1).sub_(update, alpha=step_size)

    def _apply_momentum(self, parameter: Tensor) -> Tensor:
        """Return the gradient with Nesterov momentum, with the input channels last, as in memory."""
        assert parameter.grad is not None
        if not self.state[parameter]:
            self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - self._momentum)
        return parameter.grad.lerp_(momentum, self._momentum).movedim(1, -1)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Apply Newton-Schulz iteration to (count, rows, columns), with the coefficients of Muon's authors."""
    _, row_count, column_count = matrices.shape
    if row_count > column_count:
        return _orthogonalize(matrices.mT).mT
    # The cost is quadratic in the row count, so large matrices are split into blocks of rows.
    block_rows = _NEWTON_SCHULZ_BLOCK_ROWS if row_count % _NEWTON_SCHULZ_BLOCK_ROWS == 0 else row_count
    blocks: Tensor = matrices.reshape(-1, block_rows, column_count)
    blocks = blocks / (torch.linalg.vector_norm(blocks, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = blocks @ blocks.mT
        blocks = blocks.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), blocks, beta=3.4445)
    return blocks.reshape(matrices.shape)
