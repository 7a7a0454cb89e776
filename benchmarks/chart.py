"""The contenders' CPU as bars, in SVG."""

from benchmarks.contenders import CONTENDERS
from benchmarks.results import Results

_WIDTH, _LABELS, _BARS, _LINE = 760, 230, 440, 28
_OURS, _PEER, _INK, _FAINT = "#0b6bcb", "#aab4bf", "#1f2328", "#59636e"


def draw(results: Results) -> str:
    groups = {
        title: {c.label: f"workers.{c.name}.cpu_us" for c in CONTENDERS if c.does_whole_job == is_whole}
        for title, is_whole in (("Worker, the whole job", True), ("Worker, the small job: dedup, keep, emit", False))
    }
    if "ingress" in results.parts:
        groups["Ingress"] = {"Fiscalstream": "ingress.ours.cpu_us", "Bare aiohttp": "ingress.aiohttp.cpu_us"}
    scale = _BARS / max(max(results.runs(name)) for bars in groups.values() for name in bars.values())
    title, y = "CPU per delivery, in microseconds", 52
    shapes = [
        f'<text x="20" y="30" font-size="17" font-weight="600">{title}</text>',
        f'<text x="20" y="{y}" fill="{_FAINT}">Shorter is better. Bars are medians; lines span the runs.</text>',
    ]
    for heading, bars in groups.items():
        y += _LINE + 10
        shapes.append(f'<text x="20" y="{y}" font-weight="600">{heading}</text>')
        for label, name in sorted(bars.items(), key=lambda bar: results[bar[1]]):
            y += _LINE
            low, high = (_LABELS + scale * end(results.runs(name)) for end in (min, max))
            colour = _OURS if ".ours." in name else _PEER
            shapes += [
                f'<text x="{_LABELS - 10}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{_LABELS}" y="{y - 14}" width="{scale * results[name]:.1f}" height="19" fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="{_INK}" stroke-width="1.5"/>',
                f'<text x="{high + 8:.1f}" y="{y}">{results[name]:,.0f}</text>',
            ]
    height = y + 24
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}"'
            f' role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">',
            f"<title>{title}</title>",
            f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
