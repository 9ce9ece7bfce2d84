"""`streamsel show`: a saved model as a table, formulas, JSON, SQL or a report."""

import sys
from dataclasses import asdict, replace
from typing import Annotated, Any

import streamsel as ss
from streamsel.cli.apply import PlainNames, Raw
from streamsel.cli.inputs import DataFlags, ModelFile, flag, listed, open_for, reads_data, switch
from streamsel.cli.messages import tell
from streamsel.cli.outputs import AsJson, check_outputs, print_json, print_table, write
from streamsel.data.printing import printable
from streamsel.errors import StreamselError


@reads_data
def show(
    model_file: ModelFile,
    *,
    exact: Annotated[bool, switch("--exact", "Print the exact formula.")] = False,
    trail: Annotated[bool, switch("--trail", "Print the discoveries, wealth and misses.")] = False,
    words: Annotated[bool, switch("--words", "Print each class's words.")] = False,
    as_json: AsJson = False,
    html: Annotated[str | None, flag("FILE", "Write the HTML report here.")] = None,
    data: Annotated[str | None, flag("DATA", "Show the fit on these rows.", "--data")] = None,
    by: Annotated[str | None, flag("COLUMN", "With --html: score --data by this column.")] = None,
    sql: Annotated[str | None, flag("DIALECT", "Print a query that scores --table.")] = None,
    terms: Annotated[bool, switch("--terms", "With --sql: select the terms.")] = False,
    plain_names: PlainNames = False,
    raw: Raw = False,
    schema: Annotated[str | None, flag("NAME", "With --sql: the schema of --table.")] = None,
    flags: DataFlags,
) -> None:
    """Print a model, or write it as SQL or as a report.

    The options from --query on say how to read --data, and with --sql, --table and --key name the
    table to score and the column to carry.
    """
    from streamsel.model.summary import summary
    from streamsel.report.fits import fit_on
    from streamsel.report.model_page import write_report

    if sql is not None and (exact or trail or words or as_json or data is not None):
        raise StreamselError("--sql prints only the query. Run show again for the rest.")
    if sql is None and (terms or raw or plain_names or schema is not None):
        raise StreamselError("--terms, --raw, --plain-names and --schema go with --sql DIALECT.")
    if by is not None and (html is None or data is None):
        raise StreamselError("--by goes with --html FILE and --data DATA.")
    unused = flags.given() - ({"table", "key"} if sql is not None else set())
    if data is None and unused:
        other = " or --sql DIALECT" if unused <= {"table", "key"} else ""
        raise StreamselError(f"--{min(unused).replace('_', '-')} goes with --data DATA{other}.")
    check_outputs(html, inputs=[model_file, data])
    model, fit = ss.load(model_file), None
    if data is not None:
        fit = fit_on(model, open_for(model, data, flags, *model.role_columns, by), by)
        model = replace(model, holdout=fit.assessment)
    sections = [_print_exact] * exact + [_print_trail] * trail + [_print_words] * words
    if sql is not None:
        key = None if flags.key is None else listed([flags.key], model.schema.names)
        outputs = {"terms": terms, "plain_names": plain_names, "raw": raw}
        _print_query(model.to_sql(flags.table, dialect=sql, schema=schema, key=key, **outputs))
    elif as_json or not (sections or html or fit):
        print_model(model, as_json=as_json)
    elif fit and not (sections or html):
        print(summary(model, rows=fit.rows))
    else:
        for place, section in enumerate(sections):
            print(end="\n" * bool(place))
            section(model)
    write(html, lambda path: write_report(model, path, fit))
    if fit and fit.remark:
        tell(f"note: {fit.remark}")
    if not as_json:
        for warning in model.warnings:
            tell(f"warning, from selection: {printable(warning)}")


def print_model(model: "ss.Model", *, as_json: bool) -> None:
    if as_json:
        print_json(_record(model))
    else:
        print(model)


def _print_query(query: str) -> None:
    """A file or a pipe gets the query exactly. A terminal must not obey the names in it."""
    if sys.stdout.isatty():
        print("\n".join(map(printable, query.split("\n"))))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(f"{query}\n".encode())


def _record(model: "ss.Model") -> dict[str, Any]:
    term_fields = ("name", "formula", "columns", "coef", "std_error", "p_value", "log_p_value")
    later, held = ("level", "interval", "importance"), model.holdout
    plain = ("family", "target", "classes", "key", "n_rows", "n_tested", "columns", "intercept")
    return {
        **{name: getattr(model, name) for name in plain},
        "terms": [{f: getattr(term, f) for f in (*term_fields, *later)} for term in model.terms],
        "holdout": held and {f: getattr(held, f) for f in ("n_rows", "scores", "calibration")},
        "training": model.training and model.training.scores,
        "origin": model.origin and asdict(model.origin),
        "notes": model.notes,
        "warnings": model.warnings,
        "trail": asdict(model.trail),
    }


def _print_exact(model: "ss.Model") -> None:
    from streamsel.model.summary import FLOOR
    from streamsel.report.fits import Subject

    many, mean = model.distribution.per_class, Subject(model).mean
    for code, label in enumerate(model.classes if many else [None]):
        coefficients: list[Any] = [model.intercept, *(term.coef for term in model.terms)]
        first, *rest = (coef[code] if many else coef for coef in coefficients)
        print(printable(f"{model.distribution.score_name(mean, label)} = {first!r}"))
        for coef, term in zip(rest, model.terms, strict=True):
            print(printable(f"  {'-' if coef < 0 else '+'} {abs(coef)!r} * ({term.formula})"))
    print(end=f"{FLOOR}\n" * model.never_negative)


def _print_words(model: "ss.Model") -> None:
    table = model.words()
    rows = [[*list(row.values())[:-1], f"{row['weight']:.3g}"] for row in table.to_pylist()]
    print_table([table.column_names, *rows], align="<<<<>")


def _print_trail(model: "ss.Model") -> None:
    from streamsel.model.summary import p_text

    trail = model.trail
    print(printable(f"Rule {trail.rule}, alpha {trail.alpha:g}. {trail.stopped}"))
    found = [["test", "p-value", "level", "wealth", "generator", "discovery"]]
    for d in trail.discoveries:
        figures = f"{d.position:,}", p_text(d.log_p_value), f"{d.level:.2g}", f"{d.wealth:.4f}"
        found.append([*figures, d.generator, f"{d.name}  (removed later)" if d.pruned else d.name])
    spending = [["generator", "candidates", "tests", "accepted", "spent", "earned", "left"]]
    for t in trail.totals:
        counts = (f"{count:,}" for count in (t.candidates, t.tested, t.accepted))
        amounts = (f"{amount:.4f}" for amount in (t.spent, t.earned, t.wealth))
        spending.append([t.generator, *counts, *amounts])
    missed = [["p-value", "needed", "generator", "nearest misses"]]
    missed += [[p_text(m.log_p_value), f"{m.level:.2g}", m.generator, m.name] for m in trail.misses]
    for rows, align in ((found, ">>>><<"), (spending, "<>>>>>>"), (missed, ">><<")):
        if rows[1:]:
            print()
            print_table(rows, align=align)
