"""The search for the best fixed sets of columns, by a predictor's loss on each."""

import torch
from torch import Tensor

from streamsel.acquire.serving.costs import total_price
from streamsel.acquire.serving.frontier import NEGLIGIBLE_SHARE
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.predictor import Predictor

Subset = frozenset[int]
#: Each subset is tried on this many rows, divided by the number of inputs.
_SEARCH_CELLS = 150_000


class SubsetSearch:
    """The loss, on training and held-out rows alike, and the price of the subsets tried."""

    def __init__(self, predictor: Predictor, data: TrainingData) -> None:
        self.predictor, self.data, self.environment = predictor, data, data.environment
        targets = torch.cat([data.targets, data.held_targets])
        rows = data.shuffled(len(targets))[: _SEARCH_CELLS // self.environment.n_inputs]
        positions, self.targets = torch.cat([data.train, data.held])[rows], targets[rows]
        inputs = torch.arange(positions.shape[1], device=rows.device).expand_as(positions)
        self.embeddings = predictor.embedding.each(positions, inputs).transpose(0, 1).contiguous()
        self.free = frozenset(self.environment.free.nonzero()[:, 0].tolist())
        brought = self.environment.brought(inputs[0, : self.environment.n_columns])
        self.bundles = [frozenset(row.nonzero()[:, 0].tolist()) for row in brought]
        self.losses: dict[Subset, float] = {}
        self.prices: dict[Subset, float] = {}
        self.expanded: set[Subset] = set()
        self._try([self.free])

    def expand(self, subset: Subset) -> None:
        """Try the subsets with one column more or less."""
        self.expanded.add(subset)
        changed = (subset ^ {j} for j in range(self.environment.n_columns) if j not in self.free)
        self._try([other.union(*(self.bundles[j] for j in other)) for other in changed])

    def forward_path(self, most: int) -> list[Subset]:
        """Nested subsets, each adding the column that saves the most loss for its price."""
        path = [self.free]
        while len(last := path[-1]) < self.environment.n_columns and len(path) <= most:
            self._try(larger := [last | bundle for bundle in self.bundles if not bundle <= last])
            returns = {
                more: (self.losses[last] - self.losses[more])
                / max(self.prices[more] - self.prices[last], 1e-12)
                for more in larger
            }
            path.append(max(returns, key=returns.__getitem__))
        return self.useful(path)

    def useful(self, subsets: list[Subset]) -> list[Subset]:
        """The first of the subsets, up to where more would not help."""
        losses = [self.losses[subset] for subset in subsets]
        enough = min(losses) + NEGLIGIBLE_SHARE * (losses[0] - min(losses))
        return subsets[: next(k for k, loss in enumerate(losses) if loss <= enough) + 1]

    def front(self, without: frozenset[Subset] = frozenset()) -> list[Subset]:
        """The subsets tried that no cheaper one beats."""
        front: list[Subset] = []
        for subset in sorted(self.losses, key=lambda s: (self.prices[s], self.losses[s])):
            if subset not in without and (
                not front or self.losses[subset] < self.losses[front[-1]]
            ):
                front.append(subset)
        return self.useful(front) if front else []

    def masks(self, subsets: list[Subset]) -> Tensor:
        columns = range(self.environment.n_columns)
        members = [[j in subset for j in columns] for subset in subsets]
        return torch.tensor(members, dtype=torch.bool, device=self.targets.device)

    @torch.no_grad()
    def _try(self, subsets: list[Subset]) -> None:
        if not (subsets := [subset for subset in subsets if subset not in self.losses]):
            return
        known = self.environment.with_terms(self.masks(subsets)).float().to_sparse()
        sums = (known @ self.embeddings.flatten(1)).view(len(subsets), len(self.targets), -1)
        outputs = self.predictor.read(sums)[0]
        losses = self.data.loss(outputs, self.targets.expand(len(subsets), -1)).mean(1)
        for subset, loss in zip(subsets, losses.tolist(), strict=True):
            self.losses[subset] = loss
            self.prices[subset] = total_price(self.environment.pool.prices[j] for j in subset)
