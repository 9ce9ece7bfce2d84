"""Boosted trees that finish the network's prediction, from the answers that a policy collects.

They learn what smooth shapes cannot, such as the map in a latitude and a longitude. One ensemble
serves any set of columns. A fixed set may have its own, which spends nothing on other sets.
"""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.serving.environment import Tensors
from streamsel.acquire.serving.planner import DEPTH
from streamsel.acquire.training.data import TrainingData
from streamsel.acquire.training.predictor import Masks, Predictor
from streamsel.errors import require

#: Each row is shown with several sets of columns, up to about this many examples, or values.
_EXAMPLES, _CELLS, _MOST_COPIES = 30_000, 800_000, 8
#: A live step walks every tree of an ensemble, and must stay quick.
_MOST_TREES, _MOST_ROUNDS = 900, 250
_PATIENCE, _ROWS_IN_LEAF = 12, 2
#: Trees start from this share of the network's evidence. It has seen their rows, and all of it
#: would leave them too little to learn.
_START = 0.5
#: Held-out rows choose their weight. It is never 0, since only the trees learn from those rows.
_WEIGHTS = (0.25, 0.5, 0.75, 1.0)
#: The bit of LightGBM's `decision_type` that sends unknown values to the left.
_UNKNOWN_LEFT = 2

#: The known inputs with NaN for the others, the network's outputs, and the targets.
_Examples = Sequence[Tensor]


class Boosting:
    """Ensemble 0 is for the sets that `masks` draws, and ensemble k for the k-th of the `fixed`."""

    def __init__(
        self, predictor: Predictor, data: TrainingData, masks: Masks, fixed: Tensor
    ) -> None:
        self.predictor, self.data, self.masks, self.fixed = predictor, data, masks, fixed
        # Two logits differ by one number.
        self.width = data.outcome.width if data.outcome.width > 2 else 1
        self._ensembles: dict[int, Tensors] = {}
        self._weights: dict[int, float] = {}

    def grow(self, k: int) -> None:
        """Add trees while the held-out loss falls, and weigh them beside the network."""
        held = self._examples(k, held=True)
        rounds = min(max(_MOST_TREES // self.width, 1), _MOST_ROUNDS)
        booster = self._boost(self._examples(k, held=False), k, rounds, held)
        boosted = self._outputs(held, booster.predict(held[0].cpu().numpy(), num_threads=1))
        self._weights[k] = min(
            _WEIGHTS, key=lambda w: float(self.data.loss(held[1].lerp(boosted, w), held[2]).mean())
        )
        self._keep(k, booster)

    def regrow(self, used: Collection[float]) -> None:
        """Grow the `used` ensembles again, from the held-out rows too. Drop the others."""
        grown, self._ensembles = self._ensembles, {}
        for k in filter(used.__contains__, grown):
            parts = zip(*(self._examples(k, held=held) for held in (False, True)), strict=True)
            self._keep(k, self._boost([torch.cat(p) for p in parts], k, len(grown[k]["roots"])))

    def tensors(self) -> Tensors:
        trees = self._ensembles.items()
        named = {f"trees.{k}.{name}": part for k, parts in trees for name, part in parts.items()}
        return {"fixed_sets": self.fixed.cpu().numpy(), **named}

    def _keep(self, k: int, booster: Any) -> None:
        """List the roots, and then each split's two children. LightGBM's JSON is slow to read."""
        text, weight = booster.model_to_string(), self._weights[k]

        def field(name: str, dtype: type = np.int64) -> Any:
            return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype)

        # Within a tree, split i is numbered i, and leaf i is ~i.
        n_splits = field("num_leaves") - 1
        firsts, trees = n_splits.cumsum() - n_splits, np.arange(len(n_splits))
        children = np.column_stack([field("left_child"), field("right_child")]).ravel()
        nodes = np.r_[-1 * (n_splits == 0), children]
        owner = np.r_[trees, trees.repeat(2 * n_splits)]
        splits = np.where(nodes < 0, -1, firsts[owner] + nodes)
        leaves = np.where(nodes < 0, firsts[owner] + owner + ~nodes, -1)
        thresholds = field("threshold", float).clip(max=1e30)
        copies = self.data.environment.n_inputs * (field("decision_type") & _UNKNOWN_LEFT == 0)
        self._ensembles[k] = {
            "roots": trees.reshape(-1, self.width),
            "inputs": np.r_[field("split_feature") + copies, 0][splits],
            "thresholds": np.r_[thresholds, np.inf][splits].astype(np.float32),
            "left": np.where(nodes < 0, np.arange(len(nodes)), len(trees) + 2 * splits),
            "values": np.r_[weight * field("leaf_value", float), 0][leaves].astype(np.float32),
            "network_share": np.array([1 - weight * (1 - _START)], np.float32),
        }

    def _outputs(self, examples: _Examples, scores: Any) -> Tensor:
        outputs = self.predictor.prior.lerp(examples[1], _START)
        outputs[:, -self.width :] += outputs.new_tensor(scores).view(-1, self.width)
        return outputs

    def _copies(self, k: int) -> int:
        wanted = min(_EXAMPLES, _CELLS / self.data.environment.n_inputs)
        return 1 if k else min(math.ceil(wanted / len(self.data.train)), _MOST_COPIES)

    @torch.no_grad()
    def _examples(self, k: int, *, held: bool) -> _Examples:
        data = self.data
        some, targets = (data.held, data.held_targets) if held else (data.train, data.targets)
        n_rows = min(len(some) * self._copies(k), 4 * _EXAMPLES)
        rows = torch.arange(n_rows, device=targets.device) % len(some)
        shown = self.fixed[k].expand(len(rows), -1) if k else self.masks(rows, held)
        state = data.environment.given(some[rows], shown)
        inputs = state.positions.masked_fill(~state.known, math.nan)
        return inputs, self.predictor(state), targets[rows]

    def _boost(self, train: _Examples, k: int, rounds: int, held: _Examples | None = None) -> Any:
        lightgbm, loss, width = require("lightgbm", "acquire"), self.data.loss, self.width

        def derivatives(scores: Any, _: Any) -> tuple[Any, ...]:
            now = self._outputs(train, scores).requires_grad_()
            gradient = torch.autograd.grad(loss(now, train[2]).sum(), now)[0]
            both = gradient, loss.curvature(now.detach())
            return tuple(part[:, -width:].squeeze(1).cpu().numpy() for part in both)

        def held_loss(scores: Any, _: Any) -> tuple[str, float, bool]:
            assert held is not None
            return "loss", float(loss(self._outputs(held, scores), held[2]).mean()), False

        copies = self._copies(k) * len(self.data.train) / self.data.n_distinct
        options = {
            "objective": derivatives,
            "num_class": width,
            "metric": "none",
            # Many classes have few rounds, each of which must then do more.
            "learning_rate": 0.1 if width < 10 else 0.2,
            "max_depth": DEPTH,
            # Where each class has its own trees, they are coarser, to save time.
            "num_leaves": 63 if width == 1 else 31,
            "max_bin": 255 if width == 1 else 127,
            "min_data_in_leaf": round(_ROWS_IN_LEAF * copies),
            "lambda_l2": copies,
            "feature_fraction_bynode": 0.5,
            "feature_pre_filter": False,
            "early_stopping_round": _PATIENCE if held else 0,
            "num_threads": 1,
            "force_row_wise" if k else "force_col_wise": True,
            "verbose": -1,
        }
        tables = (part[0].cpu().numpy() for part in (train, held) if part)
        first, *checked = (lightgbm.Dataset(table, np.zeros(len(table))) for table in tables)
        self.data.progress("Growing trees", len(self._ensembles), None)
        return lightgbm.train(options, first, rounds, checked, feval=held_loss)
