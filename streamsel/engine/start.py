"""The start of a run: its rule, its wealth, and the terms that it has before any test."""

from itertools import compress

from streamsel.engine.options import Options
from streamsel.engine.problem import Problem
from streamsel.engine.search import Search
from streamsel.engine.selection import Held, Selection
from streamsel.engine.store import Store
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import levels_of
from streamsel.inference.fit import independent_columns
from streamsel.investing.auction import Auction
from streamsel.investing.investor import Investor
from streamsel.investing.rules import Revisiting, Rule, Uniform, Universal
from streamsel.model.recipe import Recipe

#: The universal rule spreads its wealth better over a long stream of columns from this offset.
STREAM_OFFSET = 20


def rule_for(problem: Problem, options: Options) -> Rule:
    repeatable = problem.source.repeatable
    rule = options.rule or (Revisiting() if repeatable else Universal(offset=STREAM_OFFSET))
    if isinstance(rule, Revisiting) and not repeatable:
        raise StreamselError(
            "Revisiting reads the columns again, and an iterator can be read only once. "
            'Use rule="auto", or give a table or a file.'
        )
    if options.rank and not repeatable:
        raise StreamselError(
            "Ranking reads the columns again, and an iterator can be read only once. "
            "Give a table or a file."
        )
    if options.executor is not None and not isinstance(rule, Revisiting) and not problem.batches:
        raise StreamselError(
            "An executor's workers sweep a source that can be read again, under revisiting. "
            'In one pass each test waits for the last. Use rule="auto" with a file or a table.'
        )
    return rule


def start(problem: Problem, options: Options, rule: Rule) -> Search:
    """The search with its wealth and its resumed and forced terms, which are not yet fitted."""
    _check_monotone(problem, options)
    search = Search(problem, options, Selection(*_wealth(problem, options, rule), COLUMNS))
    search.enlist((name, "category") for name in problem.findings.named("code"))
    if options.resume is not None:
        _carry_on(search, options.resume)
    force_columns(search)
    return search


def _check_monotone(problem: Problem, options: Options) -> None:
    """A mistake in these names is refused before the long work."""
    if options.smoothing is None:
        return
    source, special = problem.source, problem.layout.special
    named = [name for name in options.smoothing.monotone if special.get(name, True)]
    options.smoothing.check(named, problem.sample.family)
    if source.repeatable:
        kinds = {name: kind for name in named if (kind := special.get(name))}
        options.smoothing.check_order(source.schema(named).with_kinds(kinds))


def _wealth(problem: Problem, options: Options, rule: Rule) -> tuple[Auction, Investor | None]:
    """Revisiting puts it all in the auction. One pass keeps half back, if generators follow."""
    wealth = options.alpha if options.resume is None else options.resume.trail.wealth
    shares = {generator.name: generator.share for generator in options.generators}
    breeders = [generator.name for generator in options.generators if generator.breeds]
    if isinstance(rule, Revisiting):
        return Auction({COLUMNS: 1.0, **shares}, breeders, options.alpha, wealth), None
    staked = wealth / 2 if options.generating or problem.uses.text else wealth
    tests = _stream_length(problem) if isinstance(rule, Uniform) else None
    investor = Investor(rule, alpha=options.alpha, wealth=staked, n_tests=tests)
    return Auction(shares, breeders, options.alpha, wealth - staked), investor


def _stream_length(problem: Problem) -> int | None:
    """The number of tests in one pass: a column counts once, and a category by its levels."""
    source, special = problem.source, problem.layout.special
    if not source.repeatable:
        return None
    columns = source.schema([name for name in source.names if special.get(name, True)]).columns
    kinds = {column.name: special.get(column.name) or column.kind for column in columns}
    categories = [name for name, kind in kinds.items() if kind == "category"]
    (store := Store(problem)).fetch(categories)
    levels = sum(len(levels_of(store.frame, name)) for name in categories if store.kind(name))
    return levels + sum(kind in ("number", "time") for kind in kinds.values())


def _carry_on(search: Search, model: Recipe) -> None:
    selection, target = search.selection, search.problem.sample
    if (model.family, model.classes) != (target.family.name, target.classes):
        raise StreamselError(
            f"The model to resume is {model.family}, with the classes {list(model.classes)}, and "
            f"this target is {target.family.name}, with {list(target.classes)}. Give its target."
        )
    try:
        search.store.fetch([name for term in model.selected for name in term.columns])
    except StreamselError as error:
        raise StreamselError(
            f"To resume a model, give its columns along with the new ones. {error}"
        ) from error
    terms = [Held(term.expression.unbounded(), term.discovery) for term in model.selected]
    selection.inherit(model.trail, terms)


def force_columns(search: Search) -> None:
    store = search.store
    for name in search.problem.uses.force:
        store.fetch([name])
        terms: list[Expression]
        if (kind := store.kind(name)) in ("number", "time"):
            terms = [search.rows.plain(name)]
        elif kind == "category":
            # The commonest level comes last, so it is the one left out as the baseline.
            levels = sorted(levels_of(store.frame, name), key=lambda level: len(level[1]))
            terms = [level for level, _ in levels[: -1 if len(levels) > 1 else None]]
        else:
            raise StreamselError(
                f"Column {name!r} cannot be forced in: it is not numbers or labels."
            )
        selection, before = search.selection, search.selection.expressions
        present = any(term.columns == (name,) for term in before)
        terms = [term for term in terms if term not in before]
        unpooled = [term for term in before if not search.pools.lacks(term)]
        new = independent_columns(search.design([*unpooled, *terms]).sharpened())[
            1 + len(unpooled) :
        ]
        selection.terms += [Held(term, None) for term in compress(terms, new)]
        if not new.any() and not present:
            search.journal.caution(
                f"The forced column {name!r} is left out: it is constant, or the terms before it "
                "already determine it."
            )
