"""Writes stencils on two axes, whose gradients are gathered, with every kind of edge."""

from gradients.generator.kernels import Statement

_EDGES = {
    "inside": "{at} + {by}",
    "wrapped": "({at} + {by}) % {extent}",
    "clamped": "min(max({at} + {by}, 0), {extent} - 1)",
    "from the end": "{at} - {size}",
}


def _index(rng, at, extent, edges):
    by = rng.choice([-2, -1, -1, 0, 0, 1, 1, 2])
    return _EDGES[rng.choice(edges)].format(at=at, by=by, size=abs(by), extent=extent)


def stencil(rng):
    """The statements of a kernel, of which the first is its opening."""
    is_inside = rng.random() < 0.5
    edges = rng.sample(list(_EDGES)[0 if is_inside else 1 :], rng.randint(1, 2))

    def load():
        y, x = _index(rng, "y", "rows", edges), _index(rng, "x", "columns", edges)
        return f"{rng.choice('aab')}[{y}, {x}]"

    def term():
        forms = "{0}", "{0} * {1}", "math.sin({0} - {1})", "({0} if {1} > 0.1 else u[y, x])"
        return rng.choice(forms).format(load(), load())

    def statement():
        window = "a[y + dy, x + dx]" if is_inside else "a[(y + dy) % rows, (x + dx) % columns]"
        forms = [
            "p += {0}",
            "p = math.sin(p * {0})",
            "if (x + y) % 3:\n    p -= {0}",
            "v[y, x] = 0.5 * v[y, x] + math.sin({0})",
            "ptxjit.atomic.add(total, 0, 0.1 * {0})",
            f"for dy in range(-1, 2):\n    for dx in range(-1, 2):\n        p *= 1 - {window}",
            f"dy = 0\nfor dx in range(-1, counts[0] % 3):\n    p += {window}",
        ]
        return Statement(rng.choice(forms).format(term()))

    margin = 2 if is_inside else 0
    opening = (
        f"{rng.choice(['x, y', 'x, y', 'y, x'])} = ptxjit.grid(2)\nrows, columns = u.shape\n"
        f"if not ({margin} <= y < rows - {margin} and {margin} <= x < columns - {margin}):\n"
        "    return\np = scale"
    )
    last = f"u[y, x] {rng.choice(['=', '+=', '*='])} math.sin(p) + {term()}"
    return Statement(opening), *(statement() for _ in range(rng.randint(1, 3))), Statement(last)
