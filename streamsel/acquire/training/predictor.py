"""A predictor for any subset of the inputs.

A state is the sum of its known inputs' embeddings, so the next state costs one addition. The
first 2K coordinates of the sum are two additive models: one for whole rows, and its correction
for when other inputs are unknown. A small network reads the sum, says how far each of the two
holds in this state, and adds what the inputs say only together.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import ADDITIVE_SCALE
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.scales import NumberScale
from streamsel.acquire.training.method import TorchAgent


class Embedding(nn.Module):
    """A table with a row for each slot, read by linear interpolation."""

    curves: Tensor
    levels: Tensor
    offsets: Tensor

    def __init__(self, pool: Pool, width: int) -> None:
        super().__init__()
        self.numeric = [isinstance(scale, NumberScale) for scale in pool.scales]
        size = next((s.n_slots for s in pool.scales if isinstance(s, NumberScale)), 2)
        n_slots, n_curves = sum(scale.n_slots for scale in pool.scales), sum(self.numeric)
        self.register_buffer("curves", torch.zeros(n_curves, size, width))
        # The spare last row lets the last slot interpolate like any other.
        self.register_buffer("levels", torch.zeros(n_slots - n_curves * size + 1, width))
        self.register_buffer("offsets", torch.tensor(pool.offsets), persistent=False)

    def fill(self, tables: list[Tensor]) -> None:
        """Take each input's rows."""
        ordered = torch.cat([tables[i] for i in self.offsets.argsort().tolist()])
        n_numeric = self.curves.shape[:2].numel()
        self.curves.copy_(ordered[:n_numeric].view_as(self.curves))
        self.levels[:-1] = ordered[n_numeric:]

    def forward(self, positions: Tensor, known: Tensor) -> Tensor:
        """The sum of each row's known embeddings."""
        rows, inputs = known.nonzero().unbind(1)
        counts = 2 * known.sum(1)
        return self._read(positions[rows, inputs], inputs, counts.cumsum(0) - counts)

    def each(self, positions: Tensor, inputs: Tensor) -> Tensor:
        """The embeddings of `inputs` at `positions`, one by one."""
        starts = 2 * torch.arange(positions.numel(), device=positions.device)
        read = self._read(positions.flatten(), inputs.flatten(), starts)
        return torch.unflatten(read, 0, inputs.shape)

    def _read(self, positions: Tensor, inputs: Tensor, starts: Tensor) -> Tensor:
        low = positions.long()
        above, slot = positions - low, low + self.offsets[inputs]
        return functional.embedding_bag(
            torch.stack([slot, slot + 1], 1).flatten(),
            torch.cat([self.curves.flatten(0, 1), self.levels]),
            starts,
            mode="sum",
            per_sample_weights=torch.stack([1 - above, above], 1).flatten(),
        )


class Predictor(nn.Module):
    prior: Tensor
    sharpness: Tensor

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.embedding = Embedding(pool, 2 * outcome.width + width)
        self.middle = nn.Linear(2 * outcome.width + width, width)
        self.last = nn.Linear(width, 2 + outcome.width)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.register_buffer("prior", torch.zeros(outcome.width))
        self.register_buffer("sharpness", torch.ones(()))

    def forward(self, state: CaseState) -> Tensor:
        return self.read(self.embedding(state.positions, state.known))[0]

    def read(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for these sums of embeddings, and the hidden units behind them."""
        k = len(self.prior)
        hidden = self.middle(sums.relu()).relu_()
        last = self.last(hidden)
        gates, evidence = 2 * ADDITIVE_SCALE * last[..., :2].sigmoid(), last[..., 2:]
        for i in range(2):
            evidence = evidence.addcmul(sums[..., i * k : (i + 1) * k], gates[..., i, None])
        return self.prior + self.sharpness * evidence, hidden


class PredictorAgent(TorchAgent):
    """An agent that predicts with a `Predictor`."""

    def __init__(self, pool: Pool, outcome: Outcome, width: int) -> None:
        super().__init__()
        self.predictor = Predictor(pool, outcome, width)

    def outputs(self, state: CaseState) -> Tensor:
        return self.predictor.forward(state)
