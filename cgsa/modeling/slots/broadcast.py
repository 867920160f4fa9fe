"""The broadcast decoder (Eq. 2), with its linear ends rearranged to save work.

B images, K slots, N tokens, d token width.
"""

import torch.nn.functional as F
from torch import Tensor, nn


class BroadcastDecoder(nn.Module):
    def __init__(self, *, slot_width: int, hidden: int, token_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(slot_width, hidden)
        self.middle = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.to_token = nn.Linear(hidden, token_width)
        self.to_mask = nn.Linear(hidden, 1)

    def forward(self, slots: Tensor, positions: Tensor) -> Tensor:
        """(B, N, K, hidden) states of every slot at every position."""
        # W(slot + position) = W slot + W position: K + N products in place of K * N.
        placed = F.linear(positions, self.first.weight)
        states = (self.first(slots)[:, None] + placed[:, None]).relu_()
        for layer in self.middle:
            # On a matrix the in-place ReLU is not a write to a view, which autograd would copy.
            states = layer(states.flatten(0, 2)).relu_().view_as(states)
        return states

    def slot_maps(self, states: Tensor) -> Tensor:
        """(B, K, N, d): what each slot would put at each position, unmasked."""
        return self.to_token(states).transpose(1, 2)

    def rebuild(self, states: Tensor, prior: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, N, d) rebuilt tokens and (B, K, N) masks, whose logits `prior` is added to."""
        logits = self.to_mask(states).squeeze(-1).float()
        masks = (logits if prior is None else logits + prior.mT).softmax(-1)
        # The masks sum to one, so mixing before the last layer equals mixing after it.
        mixed = (masks[:, :, None] @ states).squeeze(2)
        return self.to_token(mixed).float(), masks.mT
