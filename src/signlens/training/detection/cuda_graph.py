"""Replays a network's forward and backward passes as CUDA graphs.

A detector launches over a thousand kernels in a step, which takes longer than a GPU needs to run them.
"""

import torch
from torch import Tensor, nn

BATCH_NORM_MOMENTUM = 0.1  # a graph cannot follow the training loop's schedule
_WARMUP_PASS_COUNT = 2


class GraphedNetwork:
    """Calls `network` in training mode on inputs like `example`, under the autocast state at construction.

    `torch.cuda.make_graphed_callables` lets `.grad` alias its static buffers, which breaks accumulation.
    """

    def __init__(self, network: nn.Module, example: Tensor) -> None:
        self._network = network
        self._inputs = example.clone()
        self._parameters = list(network.parameters())
        self._gradients: list[Tensor] = [torch.zeros_like(parameter) for parameter in self._parameters]
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = BATCH_NORM_MOMENTUM
        self._forward_graph, self._backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.device(example.device):
            stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARMUP_PASS_COUNT):
                    outputs = self._run_forward()
                    self._output_gradients = torch.zeros_like(outputs)
                    self._run_backward(outputs)
            with torch.cuda.graph(self._forward_graph, stream=stream):
                outputs = self._run_forward()
            with torch.cuda.graph(self._backward_graph, self._forward_graph.pool(), stream):
                self._run_backward(outputs)
        self._outputs = outputs.detach()

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return float32 outputs, which the next call overwrites."""
        self._inputs.copy_(inputs)
        self._forward_graph.replay()
        outputs = self._outputs.detach().requires_grad_()
        outputs.register_hook(self._replay_backward)  # type: ignore[no-untyped-call]
        return outputs

    def _run_forward(self) -> Tensor:
        # Cached casts of the weights would be left out of the graph, and would go stale.
        is_enabled, dtype = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        with torch.autocast("cuda", dtype, is_enabled, cache_enabled=False):
            outputs: Tensor = self._network(self._inputs.float())
        return outputs.float()

    def _run_backward(self, outputs: Tensor) -> None:
        with torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(
                outputs, self._parameters, self._output_gradients, materialize_grads=True
            )
        torch._foreach_add_(self._gradients, gradients)

    def _replay_backward(self, output_gradients: Tensor) -> None:
        if self._parameters[0].grad is None:  # the optimizer has made a step
            torch._foreach_zero_(self._gradients)
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        self._output_gradients.copy_(output_gradients)
        self._backward_graph.replay()
