"""Draws a run's drain figures as an SVG bar chart."""

from html import escape

from systems import PEERS, SYSTEMS

ROW, LEFT, BARS = 24, 170, 440
TITLES = {
    "drain": "No-op tasks drained per second, 2 processes",
    "typical": "Typical tasks drained per second, 2 processes",
}


def drain_chart(results, workload):
    figures = {
        name: result["median"].get(f"{workload}_per_s")
        for name, result in results.items()
        if name in SYSTEMS  # not a baseline
    }
    rows = sorted(((rate, name) for name, rate in figures.items() if rate), reverse=True)
    height = ROW * len(rows) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1b2130">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22" font-weight="bold">{TITLES[workload]}</text>',
    ]
    for index, (rate, name) in enumerate(rows):
        y, width = 38 + index * ROW, BARS * rate / rows[0][0]
        colour = "#8a93a5" if name in PEERS else "#2458c8"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="17" fill="{colour}"/>',
            f'<text x="{LEFT + width + 6:.0f}" y="{y + 13}">{rate:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
