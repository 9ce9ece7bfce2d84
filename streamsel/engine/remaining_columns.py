"""One last test, of all the numeric columns that the model leaves out, as a pool."""

from itertools import chain

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.engine.column_sweep import ColumnSweeper
from streamsel.engine.runs import Run
from streamsel.engine.search import Search
from streamsel.inference.pooling import forward_ridge
from streamsel.model.pooled import turns_for

#: Its share of the wealth that selection has left.
_PRICE = 0.25
#: It is made where this many columns are left out, in a table of at most this many cells.
_FEWEST_COLUMNS, _MOST_CELLS = 10, 1 << 21
#: A standardised value is held within this, so that no outlier swamps the learner.
_WIDEST = 4.0


def consult_on_remaining_columns(search: Search) -> None:
    """Say so if many weak effects remain, which only the background of a smooth model can use."""
    problem, selection = search.problem, search.selection
    source, fit = problem.source, search.fit
    if (
        not source.repeatable
        or fit.saturated
        or len(source.names) * fit.response.n_rows > _MOST_CELLS
    ):
        return
    if (values := _standardised(search)).shape[1] < _FEWEST_COLUMNS:
        return
    width = values.shape[1]
    mixture = (values * np.sqrt(np.arange(2, width + 2))).sum(axis=1).astype(np.float32)
    frame = Frame({"mixture": pa.array(mixture)})
    turns = turns_for(frame, ["mixture"], problem.sample, identifying=True)
    # Of several classes, the one with the most information stands for all.
    channel = max(fit.channels, key=lambda c: 1.0 if c.weight is None else float(c.weight.sum()))
    predicted = forward_ridge(values, channel, turns)
    log_p = float(search.tester.log_p(predicted[:, None], upper=True)[0])
    decision = selection.consult("remaining columns", log_p, _PRICE)
    if decision.accepted:
        smoothing = search.options.smoothing
        pooled = smoothing is not None and smoothing.background
        use = "The background pools them." if pooled else "smooth=True would predict better."
        search.journal.note(
            f"Together, the {width:,} numeric columns outside the selected terms add to them "
            f"(p = {decision.p_value:.2g}), though none passes alone. {use}"
        )


def _standardised(search: Search) -> Floats:
    """Rows × the columns that vary and are in no term, with 0 for what is missing."""
    used = search.selection.columns
    parts = chain.from_iterable(ColumnSweeper(search.problem, None).parts())
    blocks = [np.empty((len(search.problem.sample), 0))]
    for run in (part for part in parts if isinstance(part, Run)):
        blocks.append(run.columns.take(np.flatnonzero([name not in used for name in run.names])))
    values = np.hstack(blocks)
    known = np.isfinite(values)
    values[~known], counts = 0.0, known.sum(axis=0)
    with np.errstate(all="ignore"):
        values -= known * (values.sum(axis=0) / counts)
        scales = np.sqrt(np.einsum("ij,ij->j", values, values) / counts)
    varies = np.isfinite(scales) & (scales > 0)
    return np.ascontiguousarray(np.clip(values[:, varies] / scales[varies], -_WIDEST, _WIDEST))
