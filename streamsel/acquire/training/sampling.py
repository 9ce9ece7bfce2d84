"""Training rows drawn by how much they teach."""

import torch
from torch import Tensor

from streamsel.acquire.training.method import Lesson


class Sampler:
    """Most is learnt from a few rows, such as those of a rare class or near a boundary.

    They are drawn more often, and count for less by their `odds`, which takes noise out of a mean
    and leaves it unbiased. Each of the `merits` steers as many draws as are left to chance.
    """

    def __init__(self, lesson: Lesson, *merits: Tensor) -> None:
        shares = torch.stack([merit / (merit.mean() + 1e-9) for merit in merits])
        odds = 1 + shares.sum(0)
        self.lesson, self.odds = lesson, odds / odds.mean()
        self._cumulative = (odds.double().cumsum(0) / odds.double().sum()).float()

    def draw(self, n: int) -> Tensor:
        rows = torch.searchsorted(self._cumulative, self.lesson.uniform(n))
        return rows.clamp(max=len(self.odds) - 1)
