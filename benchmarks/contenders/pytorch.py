"""PyTorch in eager mode, with its fused optimizers."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch
from torch.nn import functional

from benchmarks.contenders.base import BestEpochContender
from benchmarks.workloads import L2_PENALTY, Workload


class PyTorchContender(BestEpochContender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        torch.set_default_dtype(getattr(torch, workload.dtype))
        name = workload.activation
        self.activation = torch.nn.Identity() if name == "identity" else getattr(functional, name)
        self.weights = [
            torch.tensor(w.T.copy(), requires_grad=True) for w in workload.make_weights()
        ]
        self.biases = [torch.zeros(size, requires_grad=True) for size in workload.sizes[1:]]
        # The biases also decay: excluding them would need a second group and fused call.
        optimizer_class = torch.optim.SGD if workload.optimizer == "sgd" else torch.optim.Adam
        self.optimizer = optimizer_class(
            self.weights + self.biases,
            lr=workload.learning_rate,
            weight_decay=L2_PENALTY,
            fused=True,
        )
        self.inputs = torch.from_numpy(self.X)
        self.is_classification = workload.loss == "cross_entropy"
        self.targets = torch.from_numpy(self.Y.argmax(axis=1) if self.is_classification else self.Y)

    def compute_batch_loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = self.activation(functional.linear(x, weights, biases))
            x = functional.dropout(x, self.workload.dropout) if self.workload.dropout else x
        z = functional.linear(x, self.weights[-1], self.biases[-1])
        if self.is_classification:
            return functional.cross_entropy(z, y)
        return functional.mse_loss(z, y, reduction="sum") * (0.5 / len(y))

    def iterate_batches(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        if self.workload.steps_per_epoch == 1:
            yield self.inputs, self.targets
            return
        for row_indices in torch.randperm(self.workload.row_count).view(
            self.workload.steps_per_epoch, -1
        ):
            yield (
                self.inputs.index_select(0, row_indices),
                self.targets.index_select(0, row_indices),
            )

    def run_epoch(self) -> float:
        total_loss = 0.0
        for x, y in self.iterate_batches():
            with torch.autocast("cpu", torch.bfloat16) if self.workload.bfloat16 else nullcontext():
                loss = self.compute_batch_loss(x, y)
            self.optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()
            total_loss += loss.item()
        sum_of_squares = sum(weights.detach().square().sum().item() for weights in self.weights)
        return total_loss / self.workload.steps_per_epoch + L2_PENALTY / 2 * sum_of_squares
