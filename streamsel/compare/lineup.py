"""From the names and objects that the user gives to the methods that run, each with its label."""

import importlib
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from streamsel.compare import methods, peers
from streamsel.compare.field import rankers
from streamsel.compare.field.alpha_investing import alpha_investing
from streamsel.compare.field.osfs import osfs
from streamsel.compare.field.saola import saola
from streamsel.compare.isolation import Runner
from streamsel.compare.methods import Method, given_as, on_matrix, online, ours
from streamsel.compare.protocol import Protocol
from streamsel.errors import StreamselError, fraction, log, unknown, whole
from streamsel.investing.rules import Rule, built_in, check_for_selection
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
_RANKED = ("streamsel", *_RANKERS, "lightgbm")
#: Our variants, by the options of `select` that make them.
_OURS: dict[str, Any] = {"streamsel": {}, "smooth": {"smooth": True}, "plain": {"generate": False}}
_AT_A_LEVEL: dict[str, Any] = {"osfs": osfs, "fast-osfs": partial(osfs, fast=True), "saola": saola}

#: A method's label, and the method. None stands for a peer that cannot run here.
Entry = tuple[str, Method] | None


def entered(protocol: Protocol) -> dict[str, Runner]:
    """The protocol's methods, by their labels."""
    if (given := protocol.methods) is None:
        given = _OF_ROWS if protocol.progressive else _RANKED if protocol.budgets else _OF_COLUMNS
    if isinstance(given, str) or not isinstance(given, Iterable) or hasattr(given, "fit"):
        given = [given]
    items = given.items() if isinstance(given, Mapping) else ((None, item) for item in given)
    labels, runners = [], []
    for label, named in items:
        if isinstance(item := given_as(named), str):
            item = item.strip().lower().replace("_", "-")
        if entry := (_of_rows if protocol.progressive else _of_columns)(item, protocol):
            own = callable(item) or hasattr(item, "fit")
            labels.append(entry[0] if label is None else str(label))
            runners.append(Runner(entry[1], protocol.max_seconds, cold=not own))
    if not runners:
        raise StreamselError("There is no method to compare. Name one, such as 'streamsel'.")
    return dict(zip(unique_names(labels), runners, strict=True))


def _of_columns(item: Any, protocol: Protocol) -> Entry:
    if isinstance(item, str):
        return _named(item, protocol)
    if isinstance(item, Rule):
        return _ours(item.name, protocol, rule=check_for_selection(item))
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


def _named(name: str, protocol: Protocol) -> Entry:
    stem, number = _with_number(name)
    flags = dict.fromkeys(peer.flag for peer in peers.PEERS)
    if name in _OURS:
        return _ours(name, protocol, **_OURS[name])
    if name == "alpha-investing":
        return name, partial(on_matrix, methods.published, alpha_investing)
    if stem in _AT_A_LEVEL:
        level = {} if number is None else {"level": fraction(f"The level of {stem}", number)}
        return name, partial(on_matrix, methods.published, partial(_AT_A_LEVEL[stem], **level))
    if stem == "grafting" and number != 0:
        return name, partial(on_matrix, methods.grafted, number)
    if name in _RANKERS and protocol.budgets:
        return name, partial(on_matrix, methods.published, _RANKERS[name])
    if name in flags:
        return _peer(name, protocol.sample.family.name)
    if name in _RANKERS:
        raise StreamselError(f"{name} ranks the columns, and does not choose. Give budgets.")
    if name not in built_in() and stem not in built_in():
        raise unknown("method", name, [*_OURS, *FIELD, *flags, *_RANKERS, *built_in()])
    return _ours(name, protocol, rule=check_for_selection(name))


def _ours(name: str, protocol: Protocol, **options: Any) -> Entry:
    return f"streamsel, {name}" if options else name, partial(ours, protocol.options | options)


def _peer(flag: str, family: str) -> Entry:
    if (peer := peers.peer_for(flag, family)) is None:
        log.info(f"Left out, for having no {family} model: {flag}.")
    elif not peer.installed:
        log.info(f'Not installed: {peer.name}. Add it with: pip install ".[peers]"')
    else:
        return peer.name, partial(on_matrix, methods.batch, peer)
    return None


def _of_rows(item: Any, protocol: Protocol) -> Entry:
    if hasattr(item, "learn_one"):
        return type(item).__name__, partial(online, item)
    if not isinstance(item, str):
        raise StreamselError(f"A stream of rows needs a River estimator, not {item!r:.60}.")
    river = importlib.import_module("streamsel.river")  # It names the extra, if that is absent.
    from river import feature_selection, stats

    stem, number = _with_number(item)
    if item == "streamsel":
        learner = river.OnlineClassifier if protocol.sample.classes else river.OnlineRegressor
        return item, partial(online, learner(**protocol.options))
    if item == "selector":
        shared = {name: protocol.options[name] for name in ("alpha", "independent")}
        selector = river.OnlineSelector(family=protocol.sample.family.name, **shared)
        return "streamsel, selector", partial(online, selector)
    if stem == "k-best":
        k = {} if number is None else {"k": whole("The k of k-best", int(number), 1)}
        best = feature_selection.SelectKBest(stats.PearsonCorr(), use_abs=True, **k)
        return item, partial(online, best)
    if item == "all":
        return item, partial(online, None)
    raise unknown("method for a stream of rows", item, _OF_ROWS)


def _with_number(name: str) -> tuple[str, float | None]:
    """A name such as osfs-0.05, as its stem and its number."""
    found = re.fullmatch(r"(.+?)-(\d*\.?\d+(?:e-?\d+)?)", name)
    return (found[1], float(found[2])) if found else (name, None)
