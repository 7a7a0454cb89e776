"""The results on a terminal, and between the markers of the page."""

import re
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.contenders import ROOT
from benchmarks.results import Results

RESULTS, PAGE, CHART = Path("benchmarks/results"), Path("docs/performance.md"), Path("docs/images/performance.svg")
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def show(home: Path, part: str) -> None:
    _, draw = tables.SECTIONS[part]
    print(draw(Results(home / RESULTS)))


def write(home: Path) -> None:
    """Writes the page and the chart under `home`, from the results there and the checkout's prose."""
    results = Results(home / RESULTS)

    def section(match: re.Match[str]) -> str:
        needs, draw = tables.SECTIONS[match[2]]
        missing = [part for part in needs if part not in results.parts]
        text = f"Not measured yet: run `python -m benchmarks {' '.join(missing)}`." if missing else draw(results)
        return f"{match[1]}{text}\n{match[3]}"

    (home / CHART).parent.mkdir(parents=True, exist_ok=True)
    (home / PAGE).write_text(_GENERATED.sub(section, (ROOT / PAGE).read_text("utf-8")), "utf-8")
    if "workers" in results.parts:
        (home / CHART).write_text(chart.draw(results), "utf-8")
