"""A break in a stream: the model's loss on rows that it has not learnt rises, and stays up."""

from dataclasses import dataclass, field

import numpy as np

from streamsel.data.frame import Floats

#: Losses are averaged over blocks of rows, whose spread then allows for serial dependence.
_BLOCK_ROWS = 100
#: The usual loss is that of the latest blocks: at least and at most so many.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 100
#: In standard deviations: what a block may exceed it by for free, the most that it counts for,
#: and the sum that is a break. So a break takes five blocks, and no burst of wild rows is one.
_ALLOWANCE, _MOST_EXCESS, _BREAK = 1.5, 5.0, 15.0


@dataclass
class LossWatch:
    """Page's cumulative sum of the excess loss. Its fields are JSON."""

    usual: list[float] = field(default_factory=list)
    #: The blocks since the sum was last 0, and the rows that do not yet fill one.
    suspect: list[float] = field(default_factory=list)
    rest: list[float] = field(default_factory=list)
    excess: float = 0.0

    @property
    def rows_since_break(self) -> int:
        """0 if there is no break."""
        return len(self.suspect) * _BLOCK_ROWS + len(self.rest) if self.excess > _BREAK else 0

    def add(self, losses: Floats) -> None:
        losses = np.append(self.rest, np.fmin(losses, 1e100))  # Their squares must be finite.
        whole = len(losses) - len(losses) % _BLOCK_ROWS
        self.rest, known = losses[whole:].tolist(), len(self.usual) >= _FEWEST_BLOCKS
        mean, spread = (np.mean(self.usual), np.std(self.usual)) if known else (np.inf, 1.0)
        for loss in losses[:whole].reshape(-1, _BLOCK_ROWS).mean(axis=1).tolist():
            deviate = min((loss - float(mean)) / (float(spread) + 1e-300), _MOST_EXCESS)
            self.excess = max(self.excess + deviate - _ALLOWANCE, 0.0)
            self.suspect.append(loss)
            if not self.excess:
                self.usual, self.suspect = (self.usual + self.suspect)[-_MOST_BLOCKS:], []
