"""Turns the rows of race.py into Markdown tables, and a chart. A ratio is the best peer's time over ours."""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

import chart
from results import OURS, OURS_IN_ORDER, Result, read
from suites import GROUPS, KINDS

Cells = Sequence[object]


def _table(heading: Cells, rows: Iterable[Cells]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def _figure(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def _ratios(results: Iterable[Result], ours: str = OURS) -> list[float]:
    return [ratio for result in results if (ratio := result.ratio(ours))]


def _mean(ratios: Sequence[float]) -> float | None:
    return geometric_mean(ratios) if ratios else None


def _by_group(results: Sequence[Result]) -> dict[tuple[str, str], list[Result]]:
    every = {(kind, group): list[Result]() for kind in KINDS for group in GROUPS}
    for result in results:
        every[result.kind, result.group].append(result)
    return {key: members for key, members in every.items() if members}


def _group_cells(kind: str, group: str, members: Sequence[Result]) -> Cells:
    ratios = _ratios(members)
    winners = Counter(result.best_peer for result in members if result.ratio())
    return (
        kind,
        group,
        len(ratios) if len(ratios) == len(members) else f"{len(ratios)} of {len(members)}",
        _figure(_mean(ratios)),
        _figure(min(ratios, default=None)),
        _figure(_mean(_ratios(members, OURS_IN_ORDER))),
        "; ".join(f"{peer} ({count})" for peer, count in winners.most_common()),
    )


def _means(results: Sequence[Result]) -> str:
    heading = ("Kind", "Group", "Problems", "Geometric mean", "Worst", "Dependent launch off", "Best peer")
    return _table(heading, (_group_cells(*key, members) for key, members in _by_group(results).items()))


def _prices_of_invariance(results: Sequence[Result]) -> list[Cells]:
    return [
        (*key, _figure(_mean(prices), 3), _figure(max(prices)))
        for key, members in _by_group(results).items()
        if (prices := [price for result in members if (price := result.price_of_invariance())])
    ]


def _sizes(result: Result) -> str:
    """Without the keys that its kind implies."""
    return f"`{result.problem.partition(' ')[2].partition(' a=')[0]}`"


def _problem_cells(result: Result) -> Cells:
    peer = result.best_peer or ""
    times = (_figure(result.us.get(OURS)), peer, _figure(result.us.get(peer)))
    ratios = (_figure(result.ratio(ours), 3) for ours in (OURS, OURS_IN_ORDER))
    return (result.kind, result.group, _sizes(result), *times, *ratios, result.source or "")


def _problems(results: Iterable[Result]) -> str:
    heading = ("Kind", "Group", "Sizes", "Ours, µs", "Best peer", "Its µs", "Ratio", "Dependent launch off", "Source")
    return _table(heading, map(_problem_cells, results))


def _setups(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(", ".join(map(" ".join, result.setup.items())) for result in results))


def _failures(results: Sequence[Result]) -> list[str]:
    return [
        f"- {name}, on {result.kind} {_sizes(result)}: {' '.join(message.split())[:120]}"
        for result in results
        for name, message in result.failures.items()
    ]


def markdown(results: Sequence[Result], every_row: bool = False) -> str:
    sources = Counter(result.source for result in results if result.source)
    losers = sorted((result for result in results if (result.ratio() or 1) < 1), key=lambda result: result.ratio() or 1)
    parts = [
        "## The best peer's time over ours",
        *(f"Measured with: {setup}." for setup in _setups(results)),
        f"The sources of our configs: {', '.join(f'{source} ({count})' for source, count in sources.most_common())}.",
        _means(results),
        f"## Losses: {len(losers)} of {len(_ratios(results))}",
        *([_problems(losers)] if losers else []),
    ]
    if prices := _prices_of_invariance(results):
        heading = ("Kind", "Group", "Geometric mean", "Worst")
        parts += ["## Our time with batch invariance over that without", _table(heading, prices)]
    if failures := _failures(results):
        parts += ["## Contenders that refused or failed", "\n".join(failures)]
    if every_row:
        parts += ["## Every problem", _problems(each for members in _by_group(results).values() for each in members)]
    return "\n\n".join(parts)


def svg(results: Sequence[Result]) -> str:
    strips = [
        chart.Strip(kind, group, ratios, geometric_mean(ratios))
        for (kind, group), members in _by_group(results).items()
        if (ratios := _ratios(members))
    ]
    if not strips:
        raise SystemExit("no problem has both our time and a peer's, so there is nothing to draw. Leave --chart out.")
    cards = dict.fromkeys(result.setup["card"] for result in results if "card" in result.setup)
    return chart.draw(f"The best peer's time over Kernwright's, on {' and '.join(cards) or 'one GPU'}", strips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a later row of a problem replaces an earlier one")
    parser.add_argument("--rows", action="store_true", help="add a table of every problem")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    try:
        results = read(options.results)
        if not results:
            parser.error("there are no rows. Give the output of race.py.")
        print(markdown(results, options.rows))
        if options.chart:
            options.chart.write_text(svg(results), encoding="utf-8")
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
