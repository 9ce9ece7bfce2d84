"""From prepared rows to a trained agent, its frontier and its stand-ins."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamsel.acquire.serving import stand_ins
from streamsel.acquire.serving.environment import FullRows, queries_of
from streamsel.acquire.serving.frontier import Frontier
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import Tensors
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.strategy import Provenance
from streamsel.acquire.training.imputation import completed
from streamsel.acquire.training.loss import Loss, Worth
from streamsel.acquire.training.measuring import measure
from streamsel.acquire.training.method import (
    Lesson,
    Method,
    TorchAgent,
    TorchEnvironment,
    one_thread,
    seeded,
)
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError
from streamsel.kernels.block import Indices

#: Mean costs are measured on this many rows, and nulls are filled again until there are this many.
_COSTED_ROWS, _FILLED_ROWS = 3000, 12_000
_PATHS_KEPT = 12
#: Rows are alike if they agree in their prediction and in this many of the columns most asked for.
_COLUMNS_COMPARED = 24


@dataclass(frozen=True)
class Examples:
    """Shuffled rows, which begin with the held-out ones."""

    frame: Frame
    y: Floats
    pool: Pool
    outcome: Outcome
    provenance: Provenance


def train(
    method: Method[Any],
    examples: Examples,
    device: torch.device,
    rng: np.random.Generator,
    progress: Progress | None,
) -> tuple[Tensors, Frontier, Provenance]:
    provenance, n_held = examples.provenance, examples.provenance.n_held_out
    environment = TorchEnvironment(examples.pool, device=device)
    real = environment.encode(examples.frame, provenance.missing)
    with one_thread(), torch.enable_grad():
        lesson = _lesson(examples, environment, real, rng, progress)
        with seeded(int(rng.integers(2**62))):
            agent = method.build(examples.pool, examples.outcome).to(device)
        method.train(agent, lesson)
        agent.eval().requires_grad_(False)
        costed = real[: max(_COSTED_ROWS, n_held)]
        frontier = measure(agent, lesson, costed, examples.y[:n_held])
        turns = lesson.play(agent, real[:n_held], frontier.default.effort).turn.cpu().numpy()
        summary = _summary(agent, lesson, costed, frontier.points[-1].effort)
    paths = Counter(map(tuple, queries_of(turns, examples.pool.columns))).most_common(_PATHS_KEPT)
    provenance = replace(
        provenance,
        paths=tuple((path, count / n_held) for path, count in paths),
        usage=tuple((turns > 0).mean(0).tolist()),
    )
    weights = {name: tensor.cpu().numpy() for name, tensor in agent.state_dict().items()}
    return weights | {stand_ins.TENSOR: summary}, frontier, provenance


def device_named(device: Any) -> torch.device:
    try:
        chosen = torch.device(device)
        torch.Generator(chosen)
        torch.zeros(1, device=chosen).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise StreamselError(
            f"The device {device!r} is not available to this build of torch. "
            'Leave device out to train on the CPU, or name another, such as "cuda:0".'
        ) from error
    return chosen


def _lesson(
    examples: Examples,
    environment: TorchEnvironment,
    real: FullRows,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Lesson:
    y, n_held, loss = examples.y, examples.provenance.n_held_out, Loss(examples.outcome)

    def filled(rows: slice) -> tuple[FullRows, Tensor]:
        shown, labels = real[rows], y[rows]
        if shown.charged is not None and not shown.charged.all():
            # Each part borrows only from itself, several times over where rows are few.
            copies = min(max(_FILLED_ROWS // len(y), 1), 4)
            frame, strata = examples.frame.take(np.arange(len(y))[rows]), _strata(labels, loss)
            positions = [completed(frame, examples.pool, strata, rng) for _ in range(copies)]
            shown = FullRows(environment.numbers(np.concatenate(positions)))
            labels = np.tile(labels, copies)
        return shown, loss.targets(labels).to(environment.device)

    (rows, targets), (held, held_targets) = filled(slice(n_held, None)), filled(slice(n_held))
    present = (~real.positions.isnan()).float().mean(0).clamp(min=1 / len(y))
    return Lesson(
        environment=environment,
        loss=loss,
        worth=Worth(loss, targets),
        train=rows,
        targets=targets,
        held=held,
        held_targets=held_targets,
        n_distinct=len(y) - n_held,
        observed=present,
        generator=torch.Generator(environment.device).manual_seed(int(rng.integers(2**62))),
        progress=progress or (lambda stage, done, total: None),
    )


def _strata(y: Floats, loss: Loss) -> Indices:
    if loss.outcome.classes:
        return y.astype(np.intp)
    n_bins = min(max(len(y) // 100, 2), 20)
    return np.searchsorted(np.quantile(y, np.linspace(0, 1, n_bins + 1)[1:-1]), y)


def _summary(agent: TorchAgent, lesson: Lesson, rows: FullRows, effort: float) -> Any:
    final = lesson.play(agent, rows, effort)
    usage, asked = (final.turn > 0).float().mean(0).sort(descending=True)
    values = rows.positions[:, asked[:_COLUMNS_COMPARED]].nan_to_num()
    values = values / (values.std(0) + 1e-9) * usage[:_COLUMNS_COMPARED].sqrt()
    means = lesson.loss.means(agent.outputs(final))
    likeness = torch.cat([values, 2 * means / (means.std(0).max() + 1e-9)], 1)
    return stand_ins.summarise(rows.positions.cpu().numpy(), likeness.double().cpu().numpy())
