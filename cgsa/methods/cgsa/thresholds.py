"""The confidence that a pseudo-label needs, over the run (Eq. C.2, F.1-F.4)."""

import math
from dataclasses import dataclass

from cgsa.methods.base import Schedule, along_cosine


@dataclass(frozen=True, kw_only=True)
class Threshold:
    schedule: str = "cosine"
    high: float = 0.55
    low: float = 0.40
    burn_in_epochs: float = 0.0
    decay_per_epoch: float = 0.25
    steepness: float = -10.0

    def at(self, step: int, run: Schedule) -> float:
        burn_in = self.burn_in_epochs * run.steps_per_epoch
        if self.schedule == "fixed" or step < burn_in:
            return self.high
        progress = (step - burn_in) / max(run.steps - burn_in, 1)
        match self.schedule:
            case "cosine":
                share = along_cosine(1, 0, progress)
            case "exponential":
                share = math.exp(-self.decay_per_epoch * (step - burn_in) / run.steps_per_epoch)
            case _:
                share = 1 / (1 + math.exp(-self.steepness * (progress - 0.5)))
        return self.low + (self.high - self.low) * share
