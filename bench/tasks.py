"""The real prediction tasks, and one way to run streamsel and a peer on them."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

import streamsel as ss
from bench.harness import Setting, split
from streamsel.compare import peers
from streamsel.compare.encoding import encode
from streamsel.inference.roles import Roles
from streamsel.inference.sample import first_sample
from streamsel.inference.target import recode_target


@dataclass(frozen=True)
class Task:
    name: str
    target: str
    family: str
    drop: tuple[str, ...] = ()

    def tables(self, setting: Setting, seed: int) -> tuple[pa.Table, pa.Table]:
        return split(setting.table(self.name).drop_columns(list(self.drop)), seed)

    def select(self, train: pa.Table, **options: Any) -> ss.Model:
        with warnings.catch_warnings(action="ignore", category=ss.StreamselWarning):
            return ss.select(train, self.target, family=self.family, **options)

    def arrays(self, train: pa.Table, test: pa.Table) -> tuple[np.ndarray, ...]:
        """X and y to train on, then X and y to test on, as the peers need them."""
        encoded = encode(train.drop_columns(self.target), test)
        roles = Roles(train[self.target], self.family)
        target = first_sample(roles.read_arrays(self.target), roles)
        y_test, _ = recode_target(test[self.target], self.target, target.family, target.classes)
        return encoded.train, target.y, encoded.test, y_test

    def peer(self, flag: str) -> peers.Peer:
        return peers.peer_for(flag, self.family)


_PLACES = ("state", "county", "community", "communityname", "fold")
SUITE = (
    Task("concrete", "compressive_strength", "gaussian"),
    Task("airfoil", "sound_pressure", "gaussian"),
    Task("abalone", "rings", "gaussian"),
    Task("wine_quality", "quality", "gaussian"),
    Task("california_housing", "median_house_value", "gaussian"),
    Task("ames", "SalePrice", "gaussian", ("Order", "PID")),
    Task("communities_crime", "ViolentCrimesPerPop", "gaussian", _PLACES),
    Task("bike_sharing_hour", "cnt", "poisson", ("instant", "dteday", "casual", "registered")),
    Task("adult", "income", "binomial", ("split",)),
    Task("spambase", "spam", "binomial"),
    Task("polish_bankruptcy_1year", "bankrupt", "binomial"),
    Task("madelon", "y", "binomial"),
    Task("bank_marketing", "y", "binomial", ("duration",)),
    Task("taiwan_credit_default", "default.payment.next.month", "binomial", ("ID",)),
)
_OUTCOMES = ("RecordID", "Length_of_stay", "Survival", "SAPS-I", "SOFA")
#: Tables that played no part in choosing the defaults.
OUTSIDE = (
    Task("physionet2012_set_a", "In-hospital_death", "binomial", _OUTCOMES),
    Task("heart_disease", "disease", "binomial", ("num",)),
    Task("thyroid_ann", "class", "multinomial", ("split",)),
    Task("riboflavin", "y", "gaussian"),
    Task("colon", "y", "binomial"),
)
