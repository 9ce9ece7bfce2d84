"""The report of a model: which charts it has, and what each one shows."""

import math
import re
from typing import Any

import numpy as np

from streamsel.connectors.database.queries import audit
from streamsel.data.storage import PathLike
from streamsel.data.trail import Trail
from streamsel.errors import abridged, without_cells
from streamsel.features.expressions.shapes import Shape
from streamsel.model import summary
from streamsel.model.recipe import Recipe
from streamsel.model.words import word_lists
from streamsel.report.charts import GREY, Axis, Chart, Series, chart
from streamsel.report.effects import effects
from streamsel.report.fit_section import backtest_table, fit_section, named_scores
from streamsel.report.fits import Fit, Subject
from streamsel.report.page import render, write_page

_WORDS_SHOWN = 15
_NO_COLUMN = {"cluster": "copies of a row", "time": "the order of the rows"}


def write_report(model: Recipe, path: PathLike, fit: Fit | None, backtest: Any = None) -> None:
    """Without `fit`, the page shows that on the rows which selection held out."""
    trail, subject = model.trail, Subject(model, fit)
    most = max((max(totals.spent, totals.earned) for totals in trail.totals), default=0.0)
    write_page(
        path,
        "model.html",
        **_shared(model, subject),
        cards=effects(model),
        section=fit_section(subject),
        backtest=None if backtest is None else backtest_table(backtest),
        words=word_lists(model, _WORDS_SHOWN) if subject.classes else [],
        wealth=_wealth(trail) if trail.n_tested else None,
        most_wealth=most or 1.0,
        needs_brackets=_needs_brackets,
        notes=list(map(without_cells, model.notes)),
        warnings=list(map(without_cells, model.warnings)),
        facts=_facts(model, subject),
    )


def notebook_table(model: Recipe) -> str:
    """A fragment without a stylesheet, so that it takes the notebook's look and leaves it alone."""
    return render("notebook.html", **_shared(model, Subject(model)))


def chance(log_p: float) -> str:
    """A p-value or a level from its logarithm, with a true minus sign."""
    return summary.p_text(log_p).replace("e-0", "e-").replace("-", "−")


def _needs_brackets(term: str) -> bool:
    """Whether a term is more than a product, and would be misread after its coefficient."""
    nested = 1
    while nested:
        term, nested = re.subn(r"\([^()]*\)", "", term)
    return " " in term.replace(" * ", "").replace(" / ", "")


def _level(level: float) -> str:
    return chance(math.log(level)) if level > 0 else "0"


def _shared(model: Recipe, subject: Subject) -> dict[str, Any]:
    return {
        "model": model,
        "subject": subject,
        "scores": named_scores(subject),
        "summary": summary,
        "chance": chance,
        "level": _level,
        "abridged": abridged,
        "each": lambda coefficient: np.atleast_1d(coefficient).tolist(),
        "is_bare": lambda term: isinstance(term.expression, Shape) and term.coef == 1,
    }


def _facts(model: Recipe, subject: Subject) -> list[tuple[str, str]]:
    """What a reviewer needs to know of the rows: where they came from, and how they were parted."""
    found = {r: f"{subject.roles.get(r, _NO_COLUMN[r])} (found)" for r in model.found_roles}
    roles = {"cluster": "none", "time": "none", **subject.roles, **found}
    share = model.origin and model.origin.options.get("holdout")
    if model.holdout is None:
        held = "none"
    elif share and not re.fullmatch(r"[\d.e-]+", share):
        held = f"{model.holdout.n_rows:,}, given as a table of their own ({share})"
    else:
        # A cluster that was named is held out whole, whatever time is found.
        named, given = subject.roles.keys() - found, subject.roles | found
        how = "whole clusters at random" if "cluster" in given else "at random"
        if "time" in named or ("time" in found and "cluster" not in named):
            how = "the latest in time"
        held = f"{model.holdout.n_rows:,}, {how}"
    return [*audit(model.schema), *roles.items(), ("rows held out", held)]


def _wealth(trail: Trail) -> Chart:
    """Only the ends and the discoveries are recorded, so the line is straight between them."""
    found = trail.discoveries
    path = [(0, trail.initial_wealth)]
    for one in found:
        path += [(one.position, one.wealth_before), (one.position, one.wealth)]
    path.append((trail.n_tested, trail.wealth))
    early = bool(found) and 20 * found[len(found) // 2].position < trail.n_tested
    series = [Series([max(x, early) for x, _ in path], [y for _, y in path], "wealth")]
    for label, pruned, colour in (("discovery", False, 1), ("removed later", True, GREY)):
        if chosen := [one for one in found if one.pruned == pruned]:
            notes = [f"{one.name}: p = {chance(one.log_p_value)}" for one in chosen]
            places, heights = [one.position for one in chosen], [one.wealth for one in chosen]
            series.append(Series(places, heights, label, "points", colour, notes))
    across = Axis("tests paid for" + " (log scale)" * early, "log" if early else "linear")
    return chart(series, across, Axis(span=[0.0]))
