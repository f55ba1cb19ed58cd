"""PyTorch on a GPU: eager, as a CUDA graph, and with `torch.compile` inside a CUDA graph."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from benchmarks.contenders.base import BestEpochContender
from benchmarks.contenders.pytorch import PyTorchContender
from benchmarks.ensemble import EnsembleWorkload
from benchmarks.workloads import L2_PENALTY, Workload
from densefit.ops.embedding import OUTPUT_COUNT, PARAMETER_COUNT, STEP_COUNT


class TorchNetworkModel:
    """The CPU contender's network and data, on the default device."""

    def __init__(self, workload: Workload) -> None:
        cpu_contender, device = PyTorchContender(workload), torch.get_default_device()
        self.workload, self.compute_loss = workload, cpu_contender.compute_batch_loss
        self.parameters = cpu_contender.weights + cpu_contender.biases
        self.inputs = cpu_contender.inputs.to(device)
        self.targets = cpu_contender.targets.to(device)

    def shuffle_batches(self) -> Tensor:
        return torch.randperm(self.workload.row_count).view(self.workload.steps_per_epoch, -1)

    def compute_batch_loss(self, row_indices: Tensor) -> Tensor:
        return self.compute_loss(self.inputs[row_indices], self.targets[row_indices])

    def end_epoch(self) -> None:
        pass


class TorchEnsembleModel:
    """The ensemble as batched matrix products. Each member's best parameters stay on the device."""

    def __init__(self, workload: EnsembleWorkload) -> None:
        self.workload, member_count = workload, workload.member_count
        X, Y = workload.make_data()
        self.inputs, self.targets = torch.tensor(X), torch.tensor(Y.argmax(axis=1))
        validation_indices = torch.arange(workload.validation_row_count)
        self.validation_indices = validation_indices.repeat(member_count, 1)
        feature_count = workload.sizes[0]
        shapes = list(pairwise([feature_count * (1 + OUTPUT_COUNT), *workload.sizes[1:]]))
        self.weights = [torch.randn(member_count, *shape) / shape[0] ** 0.5 for shape in shapes]
        self.biases = [torch.zeros(member_count, 1, fan_out) for _, fan_out in shapes]
        self.embedding_parameters = (
            torch.randn(member_count, PARAMETER_COUNT, 1, feature_count, STEP_COUNT)
            / STEP_COUNT**0.5
        )
        self.scales = torch.ones(member_count, 1, feature_count)
        arrays = (*self.weights, *self.biases, self.scales, self.embedding_parameters)
        self.parameters = [array.requires_grad_() for array in arrays]
        self.best_parameters = [parameter.detach().clone() for parameter in self.parameters]
        self.best_loss = torch.full((member_count,), torch.inf)

    def shuffle_batches(self) -> Tensor:
        workload = self.workload
        order = torch.rand(workload.member_count, workload.row_count).argsort()
        return order.view(workload.member_count, workload.steps_per_epoch, -1).transpose(0, 1)

    def compute_member_losses(self, row_indices: Tensor, dropout: float) -> Tensor:
        centre, sharpness, shift, gain, *output_weights = self.embedding_parameters.unbind(1)
        x = self.inputs[row_indices]
        hidden = gain * torch.tanh(sharpness * (x[..., None] - centre) + shift)
        x = torch.cat(
            [x * self.scales, *((hidden * weight).sum(-1) for weight in output_weights)], -1
        )
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = functional.dropout(functional.silu(torch.baddbmm(biases, x, weights)), dropout)
        z = torch.baddbmm(self.biases[-1], x, self.weights[-1])
        return -z.log_softmax(-1).gather(-1, self.targets[row_indices][..., None]).mean((1, 2))

    def compute_batch_loss(self, row_indices: Tensor) -> Tensor:
        return self.compute_member_losses(row_indices, self.workload.dropout).sum()

    @torch.no_grad()
    def end_epoch(self) -> None:
        losses = self.compute_member_losses(self.validation_indices, 0.0)
        is_improved = losses < self.best_loss
        self.best_loss.copy_(torch.minimum(losses, self.best_loss))
        for best_parameter, parameter in zip(self.best_parameters, self.parameters, strict=True):
            mask = is_improved.view(-1, *[1] * (parameter.ndim - 1))
            best_parameter.copy_(torch.where(mask, parameter, best_parameter))


class EagerContender(BestEpochContender):
    """Eager mode with fused Adam. The host synchronizes only at the end of an epoch."""

    def __init__(self, workload: Workload, tf32: bool) -> None:
        self.workload = workload
        torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        self.model = (
            TorchEnsembleModel(workload)
            if isinstance(workload, EnsembleWorkload)
            else TorchNetworkModel(workload)
        )
        self.compute_batch_loss: Callable[[Tensor], Tensor] = self.model.compute_batch_loss
        self.apply_update = partial(self.apply_adam, fused=True)
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.model.parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.model.parameters]
        self.step_counts = [torch.zeros(()) for _ in self.model.parameters]

    @torch.no_grad()
    def apply_adam(self, gradients: list[Tensor], fused: bool) -> None:
        adam(
            self.model.parameters,
            gradients,
            self.first_moments,
            self.second_moments,
            [],
            self.step_counts,
            fused=fused,
            foreach=not fused,
            capturable=True,
            amsgrad=False,
            maximize=False,
            lr=self.workload.learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=L2_PENALTY,
        )

    def run_steps(self, batches: Tensor) -> Tensor:
        losses = []
        for row_indices in batches:
            loss = self.compute_batch_loss(row_indices)
            self.apply_update(list(torch.autograd.grad(loss, self.model.parameters)))
            losses.append(loss.detach())
        self.model.end_epoch()
        return torch.stack(losses).mean()

    def run_epoch(self) -> float:
        return self.run_steps(self.model.shuffle_batches()).item()


class CudaGraphContender(EagerContender):
    """Captures a whole epoch as one CUDA graph."""

    graph: torch.cuda.CUDAGraph | None = None

    def capture_graph(self) -> torch.cuda.CUDAGraph:
        self.batches, graph = self.model.shuffle_batches().contiguous(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # a capture needs a warm-up on a side stream
            self.run_steps(self.batches)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            self.loss = self.run_steps(self.batches)
        return graph

    def run_epoch(self) -> float:
        self.graph = self.graph or self.capture_graph()
        self.batches.copy_(self.model.shuffle_batches())
        self.graph.replay()
        return self.loss.item()


class CompiledCudaGraphContender(CudaGraphContender):
    """Applies `torch.compile` to the loss, its gradient and Adam before the capture."""

    def __init__(self, workload: Workload, tf32: bool) -> None:
        super().__init__(workload, tf32)
        self.compute_batch_loss = torch.compile(
            self.model.compute_batch_loss, fullgraph=True, dynamic=False
        )
        self.apply_update = partial(torch.compile(self.apply_adam, dynamic=False), fused=False)
