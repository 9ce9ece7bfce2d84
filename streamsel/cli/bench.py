"""`streamsel bench`: spending rules and installed peers, on one split of the user's own table."""

from typing import Annotated

import typer

from streamsel.cli.inputs import (
    Data,
    DataFlags,
    Drop,
    Family,
    Positive,
    Seed,
    Target,
    flag,
    listed,
    reads_data,
)
from streamsel.cli.messages import INTERRUPTED, progress, shown, tell
from streamsel.cli.outputs import AsJson, print_json, print_table
from streamsel.cli.select import Alpha, Generate, Text
from streamsel.errors import log, unknown

_RULES = ("revisiting", "universal-20", "geometric", "uniform")


@reads_data
def bench(
    data: Data,
    target: Target,
    *,
    rule: Annotated[
        list[str] | None, flag("NAMES", f"Spending rules; by default {', '.join(_RULES)}.")
    ] = None,
    peer: Annotated[
        list[str] | None,
        flag("NAMES", "lasso, lightgbm, abess, skglm or none; by default those installed."),
    ] = None,
    holdout: Annotated[float, flag("SHARE", "The share of rows to score on.")] = 0.25,
    as_json: AsJson = False,
    alpha: Alpha = 0.05,
    family: Family = "auto",
    positive: Positive = None,
    generate: Generate = True,
    drop: Drop = None,
    text: Text = None,
    seed: Seed = 0,
    flags: DataFlags,
) -> None:
    """Compare rules and other packages on your table.

    Every method is fitted to the same random rows, held in memory, and scored on the rest.
    """
    from dataclasses import asdict

    from streamsel.compare import contest, peers
    from streamsel.investing.rules import check_for_selection

    rules = listed(rule, ()) or list(_RULES)
    for name in rules:
        check_for_selection(name)
    asked = [name.lower() for name in listed(peer, ())]
    known = [*dict.fromkeys(one.flag for one in peers.PEERS), "none"]
    for name in asked:
        if name not in known:
            raise unknown("peer", name, known)
    entries: list[contest.Entry] = []
    stopped = False
    with progress() as draw:
        draw("reading", 0, None)
        source = flags.open(data, labels=text or ())
        names = source.names
        split = contest.split(
            source,
            target,
            holdout,
            family=family,
            positive=positive,
            drop=[*listed(drop, names), *filter(None, [flags.key])],
            categorical=listed(flags.categorical, names),
            text=listed(text, names),
            seed=seed,
        )
        rivals = [one for one in peers.peers_for(split.family) if not asked or one.flag in asked]
        if absent := [one.name for one in rivals if not one.installed]:
            log.info(f'Not installed: {", ".join(absent)}. Add them with: pip install ".[peers]"')
        if unfit := set(asked) - {one.flag for one in rivals} - {"none"}:
            log.info(f"Left out, for having no {split.family} model: {', '.join(sorted(unfit))}.")
        rivals = [one for one in rivals if one.installed]
        try:
            for name in rules:
                draw(f"streamsel, {name}", len(entries), len(rules) + len(rivals))
                entries.append(contest.by_rule(split, name, alpha=alpha, generate=generate))
            for one in rivals:
                draw(one.name, len(entries), len(rules) + len(rivals))
                entries.append(contest.by_peer(split, one))
        except KeyboardInterrupt:
            stopped = True
    metric, n_train, n_test = peers.metric(split.family), len(split.y_train), len(split.y_test)
    if as_json:
        setting = {"target": target, "family": split.family, "metric": metric}
        results = [asdict(entry) for entry in entries]
        print_json({**setting, "n_train": n_train, "n_test": n_test, "results": results})
    else:
        print(
            shown(f"{target} ({split.family}): fitted to {n_train:,} rows, scored on {n_test:,}.")
        )
        print()
        rows = [entry.cells() for entry in entries]
        print_table([("method", metric, "terms", "seconds"), *rows], align="<>>>")
    if stopped:
        tell("Interrupted; these methods had finished.")
        raise typer.Exit(INTERRUPTED)
