"""Page's cumulative sums, which tell when a term's effect has gone and when a model has broken."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri_exp

#: A term is dropped when no effect is e⁷ ≈ 1,100 times as likely as an effect, over some run of
#: the latest windows. One window can give at most `_MOST_DOUBT` of that, so it drops nothing.
_DROP, _MOST_DOUBT = 7.0, 5.0
#: A window with this many standard errors confirms a term, whichever way its effect now points.
_CONFIRMED = 3.5
#: The effect that is looked for is half the usual one, within these bounds in standard errors.
_LEAST_EFFECT, _MOST_EFFECT = 1.0, 4.0
#: A window counts for at most this many standard errors, and for this share of the usual strength.
_STRONGEST, _NEWEST_SHARE = 1000.0, 0.25

#: Losses are averaged over blocks of rows, whose spread then allows for serial dependence.
_BLOCK_ROWS = 100
#: The usual loss is that of the latest blocks: at least and at most so many.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 100
#: In standard deviations: what a block may exceed it by for free, the most that it counts for,
#: and the sum that is a break. So a break takes five blocks, and no burst of wild rows is one.
_ALLOWANCE, _MOST_EXCESS, _BREAK = 1.5, 5.0, 15.0


@dataclass(frozen=True)
class TermCusum:
    """The log-likelihood ratio, `doubt`, for a term's effect being gone."""

    #: Its usual size in one window, in standard errors, and its usual sign, or 0 if it has none.
    strength: float
    sign: float
    doubt: float = 0.0

    @classmethod
    def start(cls, log_p: float, sign: float) -> "TermCusum":
        """From the two-sided Wald test of one window."""
        return cls(min(-float(ndtri_exp(log_p - math.log(2))), _STRONGEST), sign)

    @property
    def gone(self) -> bool:
        return self.doubt >= _DROP

    def after(self, log_p: float, sign: float) -> "TermCusum":
        """Take in another window's test. A weak term is only expected to look weak."""
        z = self.start(log_p, sign).strength
        if z >= _CONFIRMED:
            return TermCusum(self._averaged(z), sign)
        if sign and self.sign:
            z *= sign * self.sign
        else:  # The one-sided deviate is standard normal too if there is no effect.
            z = max(-float(ndtri_exp(log_p)), -_CONFIRMED)
        effect = min(max(self.strength / 2, _LEAST_EFFECT), _MOST_EFFECT)
        doubt = self.doubt + min(effect**2 / 2 - effect * z, _MOST_DOUBT)
        return replace(self, doubt=doubt) if doubt > 0 else TermCusum(self._averaged(z), self.sign)

    def _averaged(self, z: float) -> float:
        return self.strength + _NEWEST_SHARE * (z - self.strength)


@dataclass
class LossCusum:
    """The `excess` of a model's loss on new rows over its usual loss. Its fields are JSON."""

    #: The blocks' losses: before the sum was last 0, and since. `rest` does not yet fill a block.
    usual: list[float] = field(default_factory=list)
    suspect: list[float] = field(default_factory=list)
    rest: list[float] = field(default_factory=list)
    excess: float = 0.0

    @property
    def rows_since_break(self) -> int:
        """0 if there is no break."""
        return len(self.suspect) * _BLOCK_ROWS + len(self.rest) if self.excess > _BREAK else 0

    def add(self, losses: ArrayLike) -> None:
        """Take in the loss of each of the next rows."""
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
