"""Where the marginal likelihood cannot be believed, the priors are checked on rows left out.

It takes rows to be independent, knows nothing of how terms were selected, and shrinks too much
where few rows can be fitted exactly.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from streamsel.inference.likelihood import Likelihood
from streamsel.inference.penalised.design import Block
from streamsel.inference.penalised.fit import PenalisedFit
from streamsel.inference.sample import Sample

#: Each try multiplies the design effect, or the priors, by this.
_STRIDE, _MOST_TRIES = 4.0, 5
#: The weight of a row that a trial fit does not see.
_UNSEEN = 1e-6
_HELD_SHARE, _TRIAL_STAGES = 0.25, ((200, 2), (500, 5))


def penalised_fit(
    named: Sequence[Block],
    rest: Sequence[Block],
    sample: Sample,
    selection_bias: float | None = None,
) -> PenalisedFit:
    """The fit of the `named` blocks, which selection chose, and the `rest`.

    With more columns than rows, give `selection_bias`: the deviance that selection gains by luck.
    """
    blocks, likelihood, n_rows = [*named, *rest], sample.likelihood(), len(sample)
    if not sample.dependence.independent:
        fit = PenalisedFit(
            blocks, likelihood, n_rows, design_effect=_design_effect(blocks, sample)
        ).run()
    elif selection_bias is None:
        fit = PenalisedFit(blocks, likelihood, n_rows).run()
    else:
        # Among many columns that all tell a little, some pass by luck, and are no better.
        muted = {component for block in named for component in block.prior}
        fit, deviance = _widened(PenalisedFit(blocks, likelihood, n_rows), likelihood, n_rows)
        if muted:
            rival = PenalisedFit(blocks, likelihood, n_rows, muted=muted)
            rival, rivals_deviance = _widened(rival, likelihood, n_rows)
            fit = rival if rivals_deviance < deviance + selection_bias else fit
    fit.constrain()
    return fit


def _widened(fit: PenalisedFit, likelihood: Likelihood, n_rows: int) -> tuple[PenalisedFit, float]:
    """With priors as wide as suits rows that are left out singly, and their −2 log likelihood."""
    best = fit.run().left_out_deviance()
    for _ in range(_MOST_TRIES):
        wider = copy(fit)
        wider.widen(_STRIDE)
        if not (deviance := wider.left_out_deviance()) < best:
            break
        fit, best = wider, deviance
    return fit, n_rows * math.log(max(best, 1e-300)) if likelihood.free_dispersion else best


def _design_effect(blocks: Sequence[Block], sample: Sample) -> float:
    """How many dependent rows are worth one, by how well other clusters or later times are met."""
    turns = sample.dependence.turns(len(sample), seed=0)
    kept = turns < round((1 - _HELD_SHARE) * (turns.max() + 1))
    seen = sample.take(kept)
    eventless = seen.events is not None and not seen.events.any()
    if kept.all() or eventless or len(np.unique(seen.y)) < max(len(sample.classes), 2):
        return 1.0
    weights = np.where(kept, 1.0, _UNSEEN) * (1.0 if sample.weights is None else sample.weights)
    whole, part = sample.likelihood(), replace(sample, weights=weights).likelihood()

    def loss(design_effect: float) -> float:
        """With the seen rows' predictor held still, only the other rows' loss can differ."""
        fit = PenalisedFit(blocks, part, len(sample), design_effect=design_effect).run(
            _TRIAL_STAGES
        )
        return whole.at(np.where(kept, whole.start[:, None], fit.point.eta)).loss

    # Every one is tried: the loss often rises before it falls, while noise is still being fitted.
    return min((_STRIDE**power for power in range(_MOST_TRIES)), key=loss)
