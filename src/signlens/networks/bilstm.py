"""The sequence classifier of the VGG16-BiLSTM paper."""

import numpy as np
import torch
from torch import Tensor, nn


class BiLstm(nn.Module):
    """Features (batch, frames, input_size) to logits, from the final hidden state of each direction."""

    def __init__(self, input_size: int, hidden_size: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * hidden_size, class_count)

    def forward(self, features: Tensor) -> Tensor:
        _, (hidden_states, _) = self.lstm(features)
        logits: Tensor = self.output(self.dropout(hidden_states.transpose(0, 1).flatten(1)))
        return logits

    @torch.no_grad()
    def to_assets(self, mean: np.ndarray, std: float) -> dict[str, np.ndarray]:
        """Return the weights for `BiLstmRecognizer`, with standardization by `mean` and `std` folded in."""

        def stack_directions(name: str) -> Tensor:
            return torch.stack([getattr(self.lstm, f"{name}_l0{suffix}") for suffix in ("", "_reverse")])

        input_weights = stack_directions("weight_ih").div_(std)
        biases = stack_directions("bias_ih") + stack_directions("bias_hh")
        tensors = {
            "inputs": input_weights.half(),
            "states": stack_directions("weight_hh").half(),
            "biases": biases - input_weights @ torch.from_numpy(mean),
            "output": self.output.weight,
            "output_bias": self.output.bias,
        }
        return {f"bilstm.{name}": values.detach().numpy().copy() for name, values in tensors.items()}
