"""densefit's `Network`."""

from benchmarks.contenders.base import WholeCallContender
from benchmarks.processes import read_clock
from benchmarks.workloads import L2_PENALTY, Workload
from densefit import SGD, Adam, Network


class NetworkContender(WholeCallContender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.creation_time = read_clock()
        self.network = Network(
            workload.sizes,
            workload.activation,
            loss=workload.loss,
            init="glorot",
            seed=0,
            dtype=workload.dtype,
            precision="bfloat16" if workload.bfloat16 else "full",
        )
        self.optimizer = (
            SGD(workload.learning_rate)
            if workload.optimizer == "sgd"
            else Adam(workload.learning_rate)
        )

    def train(self, epochs: int) -> None:
        self.network.train(
            self.X,
            self.Y,
            epochs=epochs,
            batch_size=self.workload.batch_size,
            optimizer=self.optimizer,
            l2=L2_PENALTY * self.workload.row_count,
            dropout=self.workload.dropout,
        )
