"""What a prediction loses, and how much a change of belief is worth."""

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
    """Half the deviance of each row. A class is given by its number, or by probabilities."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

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

    def prior(self, targets: Tensor) -> Tensor:
        """The outputs for a case of which nothing is known."""
        if not self.outcome.classes:
            return torch.zeros(1, device=targets.device)
        counts = targets.bincount(minlength=self.outcome.width) + 0.5
        return (counts / counts.sum()).log()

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


class LossSaved:
    """The loss saved by a move from one belief to another, as a share of the prior's loss.

    If the later belief is calibrated, the mean of this is the loss really saved, but it is never
    negative and has none of the label's noise: a divergence such as KL(after ‖ before). Classes
    are weighted by what an error costs in each, and for AUC so that the two count alike.
    """

    def __init__(self, loss: Loss, targets: Tensor) -> None:
        self.loss, outcome, prior = loss, loss.outcome, loss.prior(targets)
        #: The expected cost of error for a case of which nothing is known.
        self.risk = self.share = 0.0
        if not outcome.classes:
            self.unit = float(loss(prior.expand(len(targets), -1), targets).mean())
            return
        penalties = prior.new_tensor(outcome.penalties)
        self.regrets = penalties - penalties.amin(1, keepdim=True)
        self.risk = float((prior.exp() @ self.regrets).min())
        self.share = _PRICED_SHARE if outcome.error_costs else _ACCURACY_SHARE
        self.stakes = self.regrets.amax(1).clamp(min=_LEAST_STAKE * float(self.regrets.max()))
        if outcome.metric == "AUC" and not outcome.error_costs:
            self.stakes, self.share = (-prior).exp(), 0.0
        tilted = log_shares(prior + self.stakes.log())
        self.unit = -float((prior.exp() * self.stakes * tilted).sum())

    def __call__(self, after: Tensor, before: Tensor) -> Tensor:
        means = self.loss.means(after)
        if not self.loss.outcome.classes:
            return self.loss(before, means[..., 0]).clamp(min=0) / self.unit
        new, old = (log_shares(outputs + self.stakes.log()) for outputs in (after, before))
        deviance = ((means * (new - old)) @ self.stakes).clamp(min=0) / self.unit
        if not self.share:
            return deviance
        risks, decided = means @ self.regrets, (self.loss.means(before) @ self.regrets).argmin(-1)
        regret = risks.take_along_dim(decided[..., None], -1)[..., 0] - risks.amin(-1)
        return deviance.lerp(regret / self.risk, self.share)


def log_shares(logits: Tensor) -> Tensor:
    # log_softmax over a short last axis is not vectorised; over the first it is.
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)
