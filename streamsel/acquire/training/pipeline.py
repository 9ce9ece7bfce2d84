"""From prepared rows to a trained and measured policy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from streamsel.acquire.missing import completed, strata_of
from streamsel.acquire.serving.agent import IDLE, Agent, Tensors
from streamsel.acquire.serving.budget import GROUPS, QUANTILES, SUMMARY
from streamsel.acquire.serving.environment import Environment, FullRows
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Pool
from streamsel.acquire.serving.strategy import Provenance, Strategy
from streamsel.acquire.training.boosting import Boosting
from streamsel.acquire.training.evaluation import Evaluation, contenders
from streamsel.acquire.training.loss import Loss
from streamsel.acquire.training.method import (
    Method,
    TorchEnvironment,
    TrainingData,
    one_thread,
    seeded,
)
from streamsel.acquire.training.review import review
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError
from streamsel.kernels.threads import serial_blas

#: Mean costs are of the held-out rows, since the policy is surer of its training rows and asks
#: less. Those only make up this number.
_COSTED_ROWS = 1200
#: Nulls are filled again until there are this many rows.
_FILLED_ROWS = 12_000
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
) -> Strategy:
    """Train in torch, and then measure the agent as it is served from the stored weights."""
    pool, outcome, provenance = examples.pool, examples.outcome, examples.provenance
    environment, n_held = Environment(pool), provenance.n_held_out
    real = environment.encode(examples.frame, provenance.missing)
    with one_thread(), serial_blas, torch.enable_grad():
        data = _training_data(examples, real, device, rng, progress)
        with seeded(int(rng.integers(2**62))):
            trained = method.build(pool, outcome).to(device)
        method.train(trained, data)
        weights = {name: tensor.cpu().numpy() for name, tensor in trained.state_dict().items()}
        boosting: Boosting | None = getattr(trained, "boosting", None)

        def tensors() -> Tensors:
            return {**weights, **(boosting.tensors() if boosting else {})}

        def agent() -> Agent:
            return method.serve(tensors(), pool, outcome)

        if boosting:
            boosting.grow(0)
        filled = torch.cat([data.held.positions[:n_held], data.train.positions[:_COSTED_ROWS]])
        costed = FullRows(filled[: max(_COSTED_ROWS, n_held)].cpu().double().numpy())
        evaluation = Evaluation(
            agent(), environment, data, costed, real[:n_held], examples.y[:n_held]
        )
        curve = evaluation.curve(trained.fair_effort)
        if boosting:
            for k in contenders(curve, evaluation.fixed()):
                boosting.grow(k)
            evaluation = replace(evaluation, agent=agent())
        frontier = evaluation.frontier(curve)
        provenance = replace(provenance, **review(evaluation, frontier.default.effort))
        if boosting:
            boosting.regrow({IDLE - point.effort for point in frontier.points if point.effort < 0})
        stored = {**tensors(), SUMMARY: _summary(evaluation, frontier.top_effort)}
    return Strategy(method.name, vars(method), stored, agent(), pool, outcome, frontier, provenance)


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


def _training_data(
    examples: Examples,
    real: FullRows,
    device: torch.device,
    rng: np.random.Generator,
    progress: Progress | None,
) -> TrainingData:
    y, n_held = examples.y, examples.provenance.n_held_out
    environment = TorchEnvironment(examples.pool, device=device)

    def filled(rows: slice) -> tuple[FullRows, Floats]:
        positions, labels = real.positions[rows], y[rows]
        if real.charged is not None and not real.charged[rows].all():
            # Each part borrows only from itself, several times over where rows are few.
            copies = min(max(_FILLED_ROWS // len(y), 1), 4)
            frame = examples.frame.take(np.arange(len(y))[rows])
            strata = strata_of(labels, examples.outcome, np.clip(len(labels) // 100, 2, 20))
            parts = [completed(frame, examples.pool, strata, rng) for _ in range(copies)]
            positions, labels = np.concatenate(parts), np.tile(labels, copies)
        return FullRows(environment.numbers(positions)), labels

    (rows, labels), (held, held_labels) = filled(slice(n_held, None)), filled(slice(n_held))
    loss = Loss(examples.outcome, labels, device)
    present = environment.numbers((~np.isnan(real.positions)).mean(0).clip(min=1 / len(y)))
    return TrainingData(
        environment=environment,
        loss=loss,
        train=rows,
        targets=loss.targets(labels).to(device),
        held=held,
        held_targets=loss.targets(held_labels).to(device),
        n_distinct=len(y) - n_held,
        observed=present,
        generator=torch.Generator(environment.device).manual_seed(int(rng.integers(2**62))),
        progress=progress or (lambda stage, done, total: None),
    )


def _summary(evaluation: Evaluation, effort: float) -> Any:
    """What synthetic rows are drawn from: each input's quantiles in groups of like rows."""
    agent, rows = evaluation.agent, evaluation.costed
    final = agent.play(evaluation.environment, rows, effort)
    usage = (final.turn > 0).mean(0)
    asked = np.argsort(-usage)[:_COLUMNS_COMPARED]
    values = np.nan_to_num(rows.positions[:, asked])
    values = values / (values.std(0) + 1e-9) * np.sqrt(usage[asked])
    means = evaluation.data.outcome.means(agent.outputs(final))
    likeness = np.hstack([values, 2 * means / (means.std(0).max() + 1e-9)])
    groups = [np.arange(len(rows))]
    # A group of under twice as many rows would have its rows' own values as quantiles.
    while len(groups) < GROUPS and len(groups[-1]) >= 4 * QUANTILES:
        ordered = (one[np.argsort(_main_axis(likeness[one]), kind="stable")] for one in groups)
        groups = [half for one in ordered for half in np.array_split(one, 2)]
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    # Sorting puts NaN last, and never blends a null's slot or a label's with its neighbour.
    picked = [np.sort(rows.positions[one], 0)[(shares * len(one)).astype(int)] for one in groups]
    return np.array(picked, np.float32)


def _main_axis(points: Floats) -> Floats:
    centred = points - points.mean(0)
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1])
