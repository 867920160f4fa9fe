"""Slot attention (Eq. 1).

B images, P parents, N tokens, n slots for each parent.
"""

import torch
from torch import Tensor, nn

from cgsa.modeling.layers import MLP
from cgsa.precision import full_precision


class SlotAttention(nn.Module):
    def __init__(self, *, token_width: int, width: int, iterations: int, dropout: float) -> None:
        super().__init__()
        self.iterations = iterations
        self.token_norm = nn.LayerNorm(token_width)
        self.embed = MLP(token_width, token_width, width)
        self.embed_norm = nn.LayerNorm(width)
        self.mean, self.log_sigma = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, 1, width))) for _ in range(2)
        )
        self.slot_norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.gru = nn.GRUCell(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = MLP(width, 4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, tokens: Tensor, noise: Tensor, claims: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """(B, P, n, width) slots, and the (B, P, n, N) logits of their last round of attention.

        `tokens` are (B, P or 1, N, token width), `noise` has the slots' shape, and `claims`
        (B, P, 1, N) is how much each token counts for each parent.
        """
        inputs = self.embed_norm(self.embed(self.token_norm(tokens)))
        keys, values = self.key(inputs).float(), self.value(inputs).float()
        slots = self.mean + self.log_sigma.exp() * noise
        # A handful of slots costs nothing in fp32, and the recurrence would compound rounding.
        with full_precision(tokens.device):
            for _ in range(self.iterations):
                logits = self.query(self.slot_norm(slots)) @ keys.mT / slots.shape[-1] ** 0.5
                # The softmax runs across the slots: that is what makes them compete for tokens.
                shares = logits.softmax(-2) * claims + 1e-8
                updates = shares / shares.sum(-1, keepdim=True) @ values
                slots = self.gru(updates.flatten(0, 2), slots.flatten(0, 2)).view_as(slots)
                slots = slots + self.dropout(self.mlp(self.mlp_norm(slots)))
        return slots, logits
