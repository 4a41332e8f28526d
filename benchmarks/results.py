"""The race's results: JSON Lines, with a row for each problem."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "ours"
OURS_IN_ORDER = "ours without dependent launch"
OURS_INVARIANT = "ours with batch invariance"
ALL_OURS = (OURS, OURS_IN_ORDER, OURS_INVARIANT)


@dataclass
class Result:
    kind: str
    group: str
    problem: str
    config: str | None = None
    source: str | None = None  # Of the config: table, near or model.
    reason: str | None = None
    invariant_config: str | None = None
    sustained_seconds: float | None = None
    us: dict[str, float] = field(default_factory=dict)  # The times that count.
    first_pass_us: dict[str, float] = field(default_factory=dict)  # The short turns of a sustained race.
    errors: dict[str, float] = field(default_factory=dict)  # Relative to float32.
    failures: dict[str, str] = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)  # The winner of each peer that has several.
    setup: dict[str, str] = field(default_factory=dict)  # The card, and versions.

    @property
    def best_peer(self) -> str | None:
        return min(peers_in(self.us), key=self.us.__getitem__, default=None)

    def ratio(self, ours: str = OURS) -> float | None:
        """The best peer's time over ours."""
        return self.us[self.best_peer] / self.us[ours] if self.best_peer and ours in self.us else None

    def price_of_invariance(self) -> float | None:
        """Its time over ours. It gets no sustained turn, since two of our kernels can share a clock fairly."""
        times = self.us if OURS_INVARIANT in self.us else self.first_pass_us
        return times[OURS_INVARIANT] / times[OURS] if {OURS, OURS_INVARIANT} <= times.keys() else None


def peers_in(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in ALL_OURS]


def _whole_lines(path: Path) -> bytes:
    """A run that was killed may have left part of a last line."""
    content = path.read_bytes()
    return content[: content.rfind(b"\n") + 1]


def read(paths: Iterable[Path]) -> list[Result]:
    """A later row replaces an earlier one of the same problem."""
    latest = {}
    for path in paths:
        for number, line in enumerate(_whole_lines(path).splitlines(), 1):
            try:
                result = Result(**json.loads(line))
            except (TypeError, ValueError) as error:
                raise SystemExit(f"{path}:{number} is no row of race.py: {error}. Give another file.") from None
            latest[result.problem] = result
    return list(latest.values())


def finished(path: Path) -> set[str]:
    """The problems that need no other try."""
    return {result.problem for result in read([path]) if OURS in result.us} if path.exists() else set()


def append(path: Path, result: Result) -> None:
    if path.exists():
        os.truncate(path, len(_whole_lines(path)))
    with path.open("a") as file:
        file.write(json.dumps(asdict(result)) + "\n")
