"""A whole selection: from a posed problem, through the drivers, to a model."""

from dataclasses import replace
from functools import partial

from streamsel.data.schema import Schema
from streamsel.engine.cautions import cautions
from streamsel.engine.checkpoint import Checkpoint
from streamsel.engine.drivers.one_pass import OnePass
from streamsel.engine.drivers.revisiting import Revisit
from streamsel.engine.freezing import freeze
from streamsel.engine.options import Options
from streamsel.engine.problem import Problem, Store
from streamsel.engine.search import Search, Stop
from streamsel.engine.selection import Held, Selection
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import levels_of
from streamsel.features.expressions.variables import as_given
from streamsel.features.generators.generator import Inputs
from streamsel.investing.auction import Auction
from streamsel.investing.investor import Investor
from streamsel.investing.rules import Revisiting, SpendingRule, Uniform, Universal
from streamsel.model.labelled import unbounded_remark
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.scores import assess

#: The universal rule spreads its wealth better over a long stream of columns from this offset.
STREAM_OFFSET = 20


def run_selection(problem: Problem, options: Options) -> Recipe:
    rule = _rule(problem, options)
    search = _begin(problem, options, rule)
    revisiting, complete = isinstance(rule, Revisiting), True
    try:
        if not revisiting:
            OnePass(search).run()
        stopped = "Every column was tested once."
        if revisiting or options.generating or search.inputs.texts:
            stopped = Revisit(search, columns=revisiting).run()
    except Stop as stop:
        stopped, complete = str(stop), stop.complete
    except KeyboardInterrupt:
        stopped, complete = "Interrupted; the model holds the terms found so far.", False
        search.caution(stopped)
        # The interrupt may have come in the middle of a change to the fit.
        search.selection.rebuild(problem.sample.fit())
    if not search.selection.position and complete and not search.selection.terms:
        stopped = "The data has no usable column besides the target."
    trail = search.selection.trail(rule.name, stopped, complete=complete)
    return _finish(search, partial(freeze, search.selection, trail))


def _rule(problem: Problem, options: Options) -> SpendingRule:
    repeatable = problem.source.repeatable
    rule = options.rule or (Revisiting() if repeatable else Universal(offset=STREAM_OFFSET))
    if isinstance(rule, Revisiting) and not repeatable:
        raise StreamselError(
            "Revisiting reads the columns again, and an iterator can be read only once. "
            'Use rule="auto", or give a table or a file.'
        )
    if options.executor is not None and not isinstance(rule, Revisiting):
        raise StreamselError(
            "An executor's workers sweep a source that can be read again, under revisiting. "
            'In one pass each test waits for the last. Use rule="auto" with a file or a table.'
        )
    return rule


def _begin(problem: Problem, options: Options, rule: SpendingRule) -> Search:
    store, resumed = Store(problem), options.resume
    fetch = partial(store.fetch, passing=True)
    inputs = Inputs(store.frame, fetch=fetch, dialect=options.dialect, seed=int(options.seed))
    wealth = options.alpha if resumed is None else resumed.trail.wealth
    shares = {generator.name: generator.share for generator in options.generators}
    investor = None
    if isinstance(rule, Revisiting):
        shares = {COLUMNS: 1.0, **shares}
    else:
        staked = wealth / 2 if options.generating or problem.uses.text else wealth
        tests = _stream_length(problem, store) if isinstance(rule, Uniform) else None
        investor = Investor(rule, alpha=options.alpha, wealth=staked, n_tests=tests)
        wealth -= staked
    breeders = [generator.name for generator in options.generators if generator.breeds]
    auction = Auction(shares, breeders, options.alpha, wealth)
    selection = Selection(problem.sample.fit(), inputs.values, auction, investor, COLUMNS)
    search = Search(problem, options, store, inputs, selection)
    if resumed is not None:
        _carry_on(search, resumed)
    _force(search)
    if options.checkpoint is not None:
        search.checkpoint = Checkpoint(options.checkpoint, problem, options, repr(rule))
        if saved := search.checkpoint.read():
            state, search.cursor = saved
            selection.restore(state)
            search.note(f"Carrying on from the checkpoint, with {len(selection.terms)} terms.")
            if problem.source.repeatable or not search.cursor.columns:
                store.fetch([name for term in selection.expressions for name in term.columns])
                selection.rebuild(problem.sample.fit())
    return search


def _stream_length(problem: Problem, store: Store) -> int | None:
    """The number of tests in one pass: a column counts once, and a category by its levels."""
    source, special = problem.source, problem.layout.special
    if not source.repeatable:
        return None
    columns = source.schema([name for name in source.names if special.get(name, True)]).columns
    kinds = {column.name: special.get(column.name) or column.kind for column in columns}
    categories = [name for name, kind in kinds.items() if kind == "category"]
    store.fetch(categories)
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
        search.store.fetch(model.columns)
    except StreamselError as error:
        raise StreamselError(
            f"To resume a model, give its columns along with the new ones. {error}"
        ) from error
    if search.problem.held is not None:
        search.caution(
            "The resumed terms may have been chosen on rows that are now held out, which flatters "
            "the held-out scores. They are fair if the first run had this holdout and seed."
        )
    terms = [Held(term.expression.unbounded(), term.discovery) for term in model.terms]
    selection.inherit(model.trail, terms)
    selection.rebuild(search.problem.sample.fit())


def _force(search: Search) -> None:
    store = search.store
    for name in search.problem.uses.force:
        store.fetch([name])
        terms: list[Expression]
        if (kind := store.kind(name)) in ("number", "time"):
            terms = [as_given(store.frame, name)]
        elif kind == "category":
            # The commonest level comes last, so it is the one left out as the baseline.
            levels = sorted(levels_of(store.frame, name), key=lambda level: len(level[1]))
            terms = [level for level, _ in levels[: -1 if len(levels) > 1 else None]]
        else:
            raise StreamselError(
                f"Column {name!r} cannot be forced in: it is not numbers or labels."
            )
        present = any(term.columns == (name,) for term in search.selection.expressions)
        if not any(search.selection.force(terms)) and not present:
            search.caution(
                f"The forced column {name!r} is left out: it is constant, or the terms before it "
                "already determine it."
            )


def _finish(search: Search, frozen: "partial[Recipe]") -> Recipe:
    problem, store = search.problem, search.store
    terms, fit = search.selection.expressions, search.selection.fit
    values = [search.inputs.values(term) for term in terms]
    for message in cautions(search, terms, values):
        search.caution(message)
    named = {**problem.roles.names, "key": problem.uses.key}
    columns = list(dict.fromkeys(name for term in terms for name in term.columns))
    schema: Schema = problem.source.schema([*columns, *filter(None, named.values())])
    kinds = {name: kind for name in columns if (kind := store.kind(name))}
    model = frozen(values, store.frame, problem.sample, schema.with_kinds(kinds))
    if not fit.separated and (remark := unbounded_remark(fit, [t.name for t in model.terms])):
        search.note(remark)
    notes = (*problem.source.notes, *problem.sample.notes, *search.notes)
    left_out = (*problem.sample.cautions, *search.cautions)
    model = replace(
        model, array_roles=problem.roles.arrays, notes=notes, warnings=left_out, **named
    )  # type: ignore[arg-type]
    if problem.held is not None:
        linear = linear_scores(model, store.on_rows(columns, problem.held.rows))
        model = replace(model, holdout=assess(linear, problem.held))
    return model
