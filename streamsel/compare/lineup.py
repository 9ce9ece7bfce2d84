"""From the names and objects that the user gives to the methods that run, each with its label."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from sklearn import ensemble

from streamsel.compare import methods, peers
from streamsel.compare.field import rankers
from streamsel.compare.field.alpha_investing import alpha_investing
from streamsel.compare.field.osfs import osfs
from streamsel.compare.field.saola import saola
from streamsel.compare.isolation import Runner
from streamsel.compare.methods import Method, on_matrix, ours
from streamsel.compare.progressive import online
from streamsel.compare.protocol import Protocol
from streamsel.errors import StreamselError, log, require, unknown
from streamsel.inference.sample import Sample
from streamsel.investing.rules import Rule, built_in, check_for_selection
from streamsel.investing.spending import fraction, whole
from streamsel.model.terms import unique_names

FIELD = ("alpha-investing", "osfs", "fast-osfs", "saola", "grafting")
_OF_COLUMNS = ("streamsel", "smooth", "universal-20", *FIELD, "lasso")
_OF_ROWS = ("streamsel", "selector", "k-best", "all")
_RANKERS = {
    "f-test": rankers.f_test,
    "mutual-information": rankers.mutual_information,
    "mrmr": rankers.mrmr,
    "lasso": rankers.lasso_order,
}
#: Our variants, by the options of `select` that make them.
_OURS: dict[str, dict[str, Any]] = {
    "streamsel": {},
    "smooth": {"smooth": True},
    "plain": {"generate": False},
}
_AT_A_LEVEL: dict[str, Callable[..., list[int]]] = {
    "osfs": osfs,
    "fast-osfs": partial(osfs, fast=True),
    "saola": saola,
}

#: A method's label, and the method. None stands for a peer that cannot run here.
Entry = tuple[str, Method] | None


@dataclass(frozen=True)
class Lineup:
    """Makes methods for the target of `sample`. `options` go to each of streamsel's."""

    sample: Sample
    options: Mapping[str, Any]
    protocol: Protocol

    def entered(self, given: Any) -> dict[str, Runner]:
        if given is None and self.protocol.budgets:
            given = ("streamsel", *_RANKERS, "lightgbm")
        if given is None:
            given = _OF_ROWS if self.protocol.progressive else _OF_COLUMNS
        if isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "fit"):
            given = [given]
        items = given.items() if isinstance(given, Mapping) else ((None, item) for item in given)
        labels, runners = [], []
        for label, named in items:
            if (entry := self._entry(item := given_as(named))) is not None:
                own = callable(item) or hasattr(item, "fit")
                labels.append(entry[0] if label is None else str(label))
                runners.append(Runner(entry[1], self.protocol.max_seconds, cold=not own))
        if not runners:
            raise StreamselError("There is no method to compare. Name one, such as 'streamsel'.")
        return dict(zip(unique_names(labels), runners, strict=True))

    def _entry(self, item: Any) -> Entry:
        if isinstance(item, str):
            name = item.strip().lower().replace("_", "-")
            return self._of_rows(name) if self.protocol.progressive else self._of_columns(name)
        if self.protocol.progressive:
            if not hasattr(item, "learn_one"):
                raise StreamselError(f"A stream of rows needs a River estimator, not {item!r:.60}.")
            steps = (None, item) if hasattr(item, "predict_one") else (item, None)
            return type(item).__name__, partial(online, *steps)
        if isinstance(item, Rule):
            return self._ours(item.name, rule=check_for_selection(item))
        if hasattr(item, "fit"):
            return type(item).__name__, partial(on_matrix, methods.own_estimator, item)
        if callable(item):
            function = getattr(item, "func", item)  # A partial has no name of its own.
            label = getattr(function, "__name__", type(item).__name__)
            return label, partial(on_matrix, methods.own_function, item)
        raise StreamselError(
            "A method is a name, a function of (X, y), a scikit-learn selector or a spending "
            f"rule, not {item!r:.60}. A River estimator needs progressive=True."
        )

    def _of_columns(self, name: str) -> Entry:
        stem, number = _with_number(name)
        if name in _OURS:
            return self._ours(name, **_OURS[name])
        if name == "alpha-investing":
            return name, partial(on_matrix, methods.published, alpha_investing)
        if stem in _AT_A_LEVEL:
            level = {} if number is None else {"level": fraction(f"The level of {stem}", number)}
            return name, partial(on_matrix, methods.published, partial(_AT_A_LEVEL[stem], **level))
        if stem == "grafting" and number != 0:
            return name, partial(on_matrix, methods.grafted, number)
        if name in _RANKERS and self.protocol.budgets:
            return name, partial(on_matrix, methods.ranker, _RANKERS[name])
        flags = dict.fromkeys(peer.flag for peer in peers.PEERS)
        if name in flags:
            return self._peer(name)
        if name in _RANKERS:
            raise StreamselError(f"{name} ranks the columns, and does not choose. Give budgets.")
        if name not in built_in() and stem not in built_in():
            raise unknown("method", name, [*_OURS, *FIELD, *flags, *_RANKERS, *built_in()])
        return self._ours(name, rule=check_for_selection(name))

    def _ours(self, name: str, **options: Any) -> Entry:
        label = f"streamsel, {name}" if options else name
        return label, partial(ours, {**self.options, **options})

    def _peer(self, flag: str) -> Entry:
        family = self.sample.family.name
        peer = next((peer for peer in peers.peers_for(family) if peer.flag == flag), None)
        if peer is None:
            log.info(f"Left out, for having no {family} model: {flag}.")
        elif not peer.installed:
            log.info(f'Not installed: {peer.name}. Add it with: pip install ".[peers]"')
        else:
            return peer.name, partial(on_matrix, methods.batch, peer)
        return None

    def _of_rows(self, name: str) -> Entry:
        river = importlib.import_module("streamsel.river")  # It names the extra, if that is absent.
        from river import feature_selection, stats

        stem, number = _with_number(name)
        if name == "streamsel":
            learner = river.OnlineClassifier if self.sample.classes else river.OnlineRegressor
            return name, partial(online, None, learner(**self.options))
        if name == "selector":
            shared = {name: self.options[name] for name in ("alpha", "independent")}
            selector = river.OnlineSelector(family=self.sample.family.name, **shared)
            return "streamsel, selector", partial(online, selector, None)
        if stem == "k-best":
            k = {} if number is None else {"k": whole("The k of k-best", int(number), 1)}
            best = feature_selection.SelectKBest(stats.PearsonCorr(), use_abs=True, **k)
            return name, partial(online, best, None)
        if name == "all":
            return name, partial(online, None, None)
        raise unknown("method for a stream of rows", name, _OF_ROWS)


def learner_for(learner: Any, sample: Sample) -> Any:
    """The common learner as a scikit-learn estimator, or None for ridge."""
    learner = given_as(learner)
    if learner == "ridge":
        return None
    if learner == "forest":
        return ensemble.ExtraTreesClassifier() if sample.classes else ensemble.ExtraTreesRegressor()
    if learner == "lightgbm":
        trees = require("lightgbm", "peers")
        return (trees.LGBMClassifier if sample.classes else trees.LGBMRegressor)(verbose=-1)
    if not hasattr(learner, needed := "predict_proba" if sample.classes else "predict"):
        raise StreamselError(
            f"There is no learner {learner!r:.60}. Give 'ridge', 'forest', 'lightgbm' or an "
            f"estimator with {needed}."
        )
    return learner


def given_as(item: Any) -> Any:
    """What `module:name` stands for, an instance of a class, or else the item itself."""
    try:
        if isinstance(item, str) and ":" in item:
            module, _, name = item.strip().rpartition(":")
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            found = importlib.import_module(module.removesuffix(".py"))
            item = reduce(getattr, name.split("."), found)
        return item() if isinstance(item, type) else item
    except Exception as error:  # The user's module may raise anything.
        raise StreamselError(
            f"Cannot load {item!r}. {type(error).__name__}: {error}. Give an instance, or "
            "module:name with the module installed or in the working folder."
        ) from error


def _with_number(name: str) -> tuple[str, float | None]:
    """A name such as osfs-0.05, as its stem and its number."""
    found = re.fullmatch(r"(.+?)-(\d*\.?\d+(?:e-?\d+)?)", name)
    return (found[1], float(found[2])) if found else (name, None)
