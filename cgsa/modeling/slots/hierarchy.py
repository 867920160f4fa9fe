"""The slot hierarchy and its reconstruction loss (Eq. 3, Alg. 1).

B images, N tokens, d token width, n slots per parent, K = n ** level slots in a level.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from cgsa.errors import check_choice
from cgsa.modeling.slots.attention import SlotAttention
from cgsa.modeling.slots.broadcast import BroadcastDecoder

RECONSTRUCTION_LOSSES = {"mse": F.mse_loss, "l1": F.l1_loss}


@dataclass
class Reconstruction:
    """One level's account of the tokens."""

    tokens: Tensor  # (B, N, d), or a sample of the N
    rebuilt: Tensor  # the same shape
    masks: Tensor  # (B, K, N), summing to one across the slots


@dataclass
class Slots:
    """Lists run from coarse to fine."""

    vectors: list[Tensor] = field(default_factory=list)  # (B, K, width), in parent order
    reconstructions: list[Reconstruction] = field(default_factory=list)  # only when asked for


class SlotLevel(nn.Module):
    start_noise: Tensor

    def __init__(self, attention: SlotAttention, decoder: BroadcastDecoder, noise: Tensor) -> None:
        super().__init__()
        self.attention = attention
        self.decoder = decoder
        self.register_buffer("start_noise", noise)  # (parents, n, width)

    def forward(self, parent_maps: Tensor) -> Tensor:
        """Split all (B, parents, N, d) maps at once into (B, parents * n, width) slots."""
        noise = self.start_noise.repeat(parent_maps.shape[0], 1, 1)
        if self.training:
            noise = torch.randn_like(noise)
        slots = self.attention(parent_maps.flatten(0, 1), noise)
        return slots.unflatten(0, (-1, len(self.start_noise))).flatten(1, 2)


class SlotHierarchy(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        tokens: int,
        token_width: int,
        slots: int = 5,
        depth: int = 2,
        width: int = 256,
        decoder_width: int = 2048,
        iterations: int = 3,
        dropout: float = 0.1,
        loss: str = "mse",
        fine_token_share: float = 1.0,
    ) -> None:
        super().__init__()
        check_choice("MODEL.HSA.LOSS", loss, RECONSTRUCTION_LOSSES)
        self.distance = RECONSTRUCTION_LOSSES[loss]
        self.num_slots, self.width = slots**depth, width
        self.fine_tokens = max(round(tokens * fine_token_share), 1)
        self.positions = nn.Parameter(torch.randn(tokens, width) * 0.02)
        fixed = torch.Generator().manual_seed(0)
        self.levels = nn.ModuleList(
            SlotLevel(
                SlotAttention(
                    token_width=token_width, width=width, iterations=iterations, dropout=dropout
                ),
                BroadcastDecoder(slot_width=width, hidden=decoder_width, token_width=token_width),
                torch.randn(slots**level, slots, width, generator=fixed),
            )
            for level in range(depth)
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, tokens: int, token_width: int) -> dict[str, Any]:
        node = cfg.MODEL.HSA
        return {
            "tokens": tokens,
            "token_width": token_width,
            "slots": node.SLOTS,
            "depth": node.DEPTH,
            "width": node.WIDTH,
            "decoder_width": node.DECODER_WIDTH,
            "iterations": node.ITERATIONS,
            "dropout": node.DROPOUT,
            "loss": node.LOSS,
            "fine_token_share": node.FINE_TOKEN_SHARE,
        }

    def forward(self, tokens: Tensor, reconstruct: bool) -> Slots:
        """Without `reconstruct` the finest decoder, by far the dearest part, does not run."""
        result = Slots()
        maps = tokens[:, None]
        for level in self.levels:
            assert isinstance(level, SlotLevel)
            result.vectors.append(level(maps))
            finest = level is self.levels[-1]
            if finest and not reconstruct:
                break
            kept = self._fine_sample() if finest else slice(None)
            states = level.decoder(result.vectors[-1], self.positions[kept])
            if reconstruct:
                rebuilt, masks = level.decoder.rebuild(states)
                result.reconstructions.append(Reconstruction(tokens[:, kept], rebuilt, masks))
            if not finest:
                maps = level.decoder.slot_maps(states)
        return result

    def loss(self, slots: Slots) -> Tensor:
        errors = [self.distance(level.rebuilt, level.tokens) for level in slots.reconstructions]
        return torch.stack(errors).sum()

    def _fine_sample(self) -> Tensor | slice:
        if self.training and self.fine_tokens < len(self.positions):
            order = torch.randperm(len(self.positions), device=self.positions.device)
            return order[: self.fine_tokens]
        return slice(None)
