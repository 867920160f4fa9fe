"""Batch norm over all processes."""

from detectron2.layers import NaiveSyncBatchNorm
from torch import Tensor, nn


class _CpuSyncBatchNorm(NaiveSyncBatchNorm):
    """PyTorch's own rejects CPU tensors. This one subtracts squares, which needs fp32."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.float())


def synchronise_norms(module: nn.Module) -> None:
    """Swap each live BatchNorm2d, in place, for one with the same keys and values."""
    for name, child in module.named_children():
        if type(child) is nn.BatchNorm2d and child.weight.requires_grad:
            kind = nn.SyncBatchNorm if child.weight.is_cuda else _CpuSyncBatchNorm
            synced = kind(child.num_features, child.eps, child.momentum).to(child.weight.device)
            synced.load_state_dict(child.state_dict())
            setattr(module, name, synced)
        else:
            synchronise_norms(child)
