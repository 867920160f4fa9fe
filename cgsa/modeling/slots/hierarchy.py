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

    def forward(self, parent_maps: Tensor, claims: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """All parents at once: (B, K, width) slots and (B, parents, n, N) attention logits."""
        noise = self.start_noise.expand(parent_maps.shape[0], -1, -1, -1)
        if self.training:
            noise = torch.randn(noise.shape, device=noise.device)
        slots, logits = self.attention(parent_maps, noise, claims)
        return slots.flatten(1, 2), logits


class SlotHierarchy(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        grid: int,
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
        self.fine_tokens = max(round(grid**2 * fine_token_share), 1)
        self.positions = nn.Parameter(_wave_positions(grid, width))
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
    def from_config(cls, cfg: CfgNode, grid: int, token_width: int) -> dict[str, Any]:
        node = cfg.MODEL.HSA
        return {
            "grid": grid,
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
        result, maps = Slots(), tokens[:, None]
        for level in self.levels:
            assert isinstance(level, SlotLevel)
            result.vectors.append(level(maps)[0])
            finest = level is self.levels[-1]
            if finest and not reconstruct:
                break
            kept = self._tokens_to_rebuild(level)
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

    def _tokens_to_rebuild(self, level: SlotLevel) -> Tensor | slice:
        if self.training and level is self.levels[-1] and self.fine_tokens < len(self.positions):
            order = torch.randperm(len(self.positions), device=self.positions.device)
            return order[: self.fine_tokens]
        return slice(None)


class GuidedSlotHierarchy(SlotHierarchy):
    """Not in the paper: slots that follow the picture after hundreds of steps, not many thousands.

    A decoder takes long to learn to paint a layout, and until then every mask is flat. Here a mask
    starts from its slot's attention, and a parent hands its children the tokens that it claims in
    place of its decoded map. Inference needs no decoder at all.
    """

    def forward(self, tokens: Tensor, reconstruct: bool) -> Slots:
        result = Slots()
        # What all tokens of an image share cannot tell them apart, and would drown what can.
        centred = (tokens - tokens.mean(1, keepdim=True))[:, None]
        log_claims = torch.zeros_like(centred[..., 0])  # (B, K, N), down the line of parents
        for level in self.levels:
            assert isinstance(level, SlotLevel)
            vectors, logits = level(centred, log_claims[:, :, None].exp())
            log_claims = (log_claims[:, :, None] + logits.log_softmax(2)).flatten(1, 2)
            result.vectors.append(vectors)
            if reconstruct:
                kept = self._tokens_to_rebuild(level)
                states = level.decoder(vectors, self.positions[kept])
                rebuilt, masks = level.decoder.rebuild(states, log_claims[..., kept])
                result.reconstructions.append(Reconstruction(centred[:, 0, kept], rebuilt, masks))
        return result


def _wave_positions(grid: int, width: int) -> Tensor:
    """Smooth waves of unit size, which a decoder can draw regions with from the first step."""
    cells = torch.cartesian_prod(*[torch.linspace(0, 1, grid)] * 2)
    return (cells @ (5 * torch.randn(2, width)) + 2 * torch.pi * torch.rand(width)).sin()
