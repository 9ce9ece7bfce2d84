"""What a prediction loses, and how much a change of belief is worth."""

from typing import Any

import torch
from torch import Tensor

from streamsel.acquire.serving.outcome import LARGEST_LOG_MEAN, Outcome
from streamsel.data.frame import Floats

#: With error costs, and for accuracy, this share of a value's worth is the errors that it saves.
#: They alone are 0 for most single values, so the rest is the deviance saved.
_PRICED_SHARE, _ACCURACY_SHARE = 0.75, 0.3
#: No class counts for less than this share of the weightiest.
_LEAST_STAKE = 1e-4


class Loss:
    """Half the deviance of each row. A class is given by its number, or by probabilities.

    The training rows' `y` sets the `prior`, the outputs for a case of which nothing is known, and
    `unit`, the loss of such a case. With classes, `risk` is its expected cost of error.
    """

    def __init__(self, outcome: Outcome, y: Floats, device: Any = "cpu") -> None:
        self.outcome, self.risk, self._share = outcome, 0.0, 0.0
        targets = self.targets(y).to(device)
        if not outcome.classes:
            self.prior = torch.zeros(1, device=device)
            self.unit = float(self(self.prior.expand(len(y), -1), targets).mean())
            return
        counts = targets.bincount(minlength=outcome.width) + 0.5
        self.prior = prior = (counts / counts.sum()).log()
        penalties = prior.new_tensor(outcome.penalties)
        self._regrets = regrets = penalties - penalties.amin(1, keepdim=True)
        self.risk = float((prior.exp() @ regrets).min())
        self._share = _PRICED_SHARE if outcome.error_costs else _ACCURACY_SHARE
        self._stakes = regrets.amax(1).clamp(min=_LEAST_STAKE * float(regrets.max()))
        if outcome.metric == "AUC" and not outcome.error_costs:
            self._stakes, self._share = (-prior).exp(), 0.0
        tilted = log_shares(prior + self._stakes.log())
        self.unit = -float((prior.exp() * self._stakes * tilted).sum())

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.outcome.classes:
            if targets.is_floating_point():
                return -(log_shares(outputs) * targets).sum(-1)
            return -log_shares(outputs).gather(-1, targets[..., None])[..., 0]
        y, mean, power = targets, self.means(outputs)[..., 0], self.outcome.power
        if self.outcome.family == "gaussian":
            return (mean - y) ** 2 / 2
        if power == 1:
            return torch.xlogy(y, y) - y * outputs[..., 0] - y + mean
        if power == 2:
            return y / mean - y.log() + outputs[..., 0] - 1
        a, b = 1 - power, 2 - power
        return y**b / (a * b) - y * mean**a / a + mean**b / b

    def targets(self, y: Floats) -> Tensor:
        if self.outcome.classes:
            return torch.tensor(y, dtype=torch.long)
        return torch.tensor((y - self.outcome.centre) / self.outcome.scale, dtype=torch.float32)

    def means(self, outputs: Tensor) -> Tensor:
        if self.outcome.classes:
            return log_shares(outputs).exp()
        if self.outcome.family == "gaussian":
            return outputs
        return outputs.clamp(-LARGEST_LOG_MEAN, LARGEST_LOG_MEAN).exp()

    def curvature(self, outputs: Tensor) -> Tensor:
        """The expected second derivative of the loss in each output."""
        means = self.means(outputs)
        if self.outcome.classes:
            return means * (1 - means)
        return means ** (0 if self.outcome.family == "gaussian" else 2 - self.outcome.power)

    def saved(self, after: Tensor, before: Tensor | None = None) -> Tensor:
        """The loss saved by a move from one belief, or the prior, to another, in `unit`s.

        If the later belief is calibrated, the mean of this is the loss really saved, but it is
        never negative and has none of the label's noise: a divergence such as KL(after ‖ before).
        Classes are weighted by what an error costs in each, and for AUC so that both count alike.
        """
        means, before = self.means(after), self.prior[None] if before is None else before
        if not self.outcome.classes:
            return self(before, means[..., 0]).clamp(min=0) / self.unit
        new, old = (log_shares(outputs + self._stakes.log()) for outputs in (after, before))
        deviance = ((means * (new - old)) @ self._stakes).clamp(min=0) / self.unit
        if not self._share:
            return deviance
        risks, decided = means @ self._regrets, (self.means(before) @ self._regrets).argmin(-1)
        regret = risks.take_along_dim(decided[..., None], -1)[..., 0] - risks.amin(-1)
        return deviance.lerp(regret / self.risk, self._share)


def log_shares(logits: Tensor) -> Tensor:
    # log_softmax over a short last axis is not vectorised; over the first it is.
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
