"""The state encoders of Shim, Hwang and Yang: the naive one, and the set encoder."""

import numpy as np
import torch
from torch import Tensor, nn

from streamsel.acquire.serving.environment import CaseState
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.training.method import perceptron

_LARGEST_Z = 5.0


class Values(nn.Module):
    """Each input as a standardised number and a null flag. A label is its rank by frequency."""

    table: Tensor
    offsets: Tensor
    null_slots: Tensor

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        parts, shares = [], (np.arange(200) + 0.5) / 200
        for scale in pool.scales:
            values = scale.slot_values()
            sample = np.interp(scale.quantiles(shares), np.arange(len(values)), values)
            z = (values - sample.mean()) / (sample.std() or np.ptp(values) or 1.0)
            parts += [z.clip(-_LARGEST_Z, _LARGEST_Z), [0.0]]
        sizes = torch.tensor([scale.n_slots for scale in pool.scales])
        self.has_nulls = any(scale.has_null for scale in pool.scales)
        self.register_buffer("table", torch.tensor(np.concatenate([*parts, [0.0]])).float())
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("null_slots", sizes - 1, persistent=False)

    def forward(self, positions: Tensor, inputs: Tensor | slice) -> tuple[Tensor, Tensor]:
        low = positions.long()
        slot = low + self.offsets[inputs]
        z = torch.lerp(self.table.take(slot), self.table.take(slot + 1), positions - low)
        return z, (low == self.null_slots[inputs]).to(z.dtype)


class NaiveEncoder(nn.Module):
    """The values, with zeros for the unknown ones, beside the mask of the known ones."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.values = Values(pool)
        self.width = len(pool.scales) * (3 if self.values.has_nulls else 2)

    def forward(self, state: CaseState) -> Tensor:
        return self.of(state.positions, state.known)

    def of(self, positions: Tensor, known: Tensor) -> Tensor:
        z, null = self.values(positions, slice(None))
        mask = known.to(z.dtype)
        return torch.cat([z * mask, mask, *([null * mask] if self.values.has_nulls else [])], 1)


class SetEncoder(nn.Module):
    """Read and process (Vinyals, Bengio and Kudlur): the order of acquisition cannot matter.

    A reading block maps each known (value, one-hot index) to a memory mⱼ. An LSTM without
    input then repeats: qₜ = LSTM([qₜ₋₁, rₜ₋₁]), aⱼ = softmax(mⱼ·qₜ), rₜ = Σ aⱼ mⱼ.
    """

    def __init__(self, pool: Pool, size: int, reads: int, *, slopes: bool) -> None:
        super().__init__()
        self.values, self.reads, self.size, self.width = Values(pool), reads, size, 2 * size
        # A linear layer on (value, null, one-hot), with the one-hot product done by look-up.
        self.of_value, self.of_index = nn.Linear(2, 40), nn.Embedding(len(pool.scales), 40)
        self.of_slope = nn.Embedding(len(pool.scales), 40) if slopes else None
        self.reading = nn.Sequential(nn.ReLU(), *perceptron(40, 30, size))
        self.process = nn.LSTMCell(2 * size, size)
        # Under torch's smaller weights the index drowns the value, and attention starts flat.
        for layer in (self.of_value, *self.reading):
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, state: CaseState) -> Tensor:
        return self.attend(state)[0]

    def attend(self, state: CaseState) -> tuple[Tensor, Tensor]:
        """The embedding of each set, and the mean attention on each input."""
        known = state.known
        rows, inputs = known.nonzero().unbind(1)
        elements = torch.stack(self.values(state.positions[rows, inputs], inputs), 1)
        first = self.of_value(elements) + self.of_index(inputs)
        if self.of_slope is not None:
            first = first + self.of_slope(inputs) * elements[:, :1]
        memories = self.reading(first)
        query = cell = memories.new_zeros(len(state), self.size)
        embedding, total = query.repeat(1, 2), memories.new_zeros(len(rows))
        for _ in range(self.reads):
            query, cell = self.process(embedding, (query, cell))
            weights = _softmax_by_row(
                (memories * query.index_select(0, rows)).sum(1), rows, len(state)
            )
            read = torch.zeros_like(query).index_add(0, rows, memories * weights[:, None])
            embedding = torch.cat([query, read], 1)
            total += weights.detach()
        attention = torch.zeros_like(state.positions)
        return embedding, attention.index_put_((rows, inputs), total / self.reads)


def _softmax_by_row(scores: Tensor, rows: Tensor, n_rows: int) -> Tensor:
    """Sets differ in size and most are small, so they are listed end to end, not padded."""
    zeros = scores.new_zeros(n_rows)
    largest = zeros.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    odds = (scores - largest.index_select(0, rows)).exp()
    return odds / zeros.index_add(0, rows, odds).index_select(0, rows)
