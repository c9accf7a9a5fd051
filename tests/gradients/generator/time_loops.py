"""Writes steps that rotate their buffers, where one launch may zero a shadow for another.

Most stores fill a box, and the rest only just fail to.
"""

from gradients.generator.kernels import Statement

PARAMETERS = "a, b, u, v, margin, scale"

_BOUNDS = [
    "{low} <= {at} < {extent} - {high}",
    "{at} > {low} - 1 and {at} + {high} < {extent}",
    "not ({at} < {low} or {extent} - {high} <= {at})",
    "{low} + margin <= {at} <= {extent} - 1 - {high}",
    "{at} >= {low} and -{at} > {high} + margin - {extent}",
]
_MORE_TESTS = [
    "margin < 1",
    "x % 3 != 1",
    "x != 3",
    "2 * x < columns + 3",
    "x + y < columns",
    "ptxjit.threadIdx.x > 0",
    "np.uint64(x - 2) < np.uint64(columns)",
    "(x < 3 or x > 4)",
    "b[{here}] > -0.3",
]


def time_step(rng, axes):
    """The statements of a kernel on `a`, `b`, `u` and `v`, whose subscripts are among `axes`."""
    radius = rng.choice([0, 1, 1])

    def element(name, reach=0):
        return f"{name}[{', '.join(f'{at} + {rng.randint(-reach, reach)}' for at in axes)}]"

    def bound(at):
        low, high = (radius + rng.choice([0, 0, 0, 1]) for _ in range(2))
        extent = "columns" if at == "x" else "rows"
        return rng.choice(_BOUNDS).format(at=at, extent=extent, low=low, high=high)

    tests = [bound(at) for at in axes]
    if rng.random() < 0.25:
        tests.append(rng.choice(_MORE_TESTS).format(here=", ".join(axes)))
    near = [element("a", radius) for _ in range(3)]
    if rng.random() < 0.15:
        near[0] = f"a[{', '.join([*axes[:-1], '(x + 1) % columns'])}]"
    value = f"math.sin({near[0]} * {near[1]}) + scale * {near[2]} - {element('b')}"
    target = element("u", radius if rng.random() < 0.2 else 0)
    stores = [f"{target} = {value}"] * 5 + [
        f"{target} += {value}",
        f"{target} = {value}\n{element('v')} = {element('b')} * {near[0]}",
        f"{target} = {value} * {element('v')}",
        f"if x % 2:\n    {target} = {value}\nelse:\n    {target} = {near[0]}",
        f"for k in range(margin):\n    {target} = k + {value}",
    ]
    position = "x, y = ptxjit.grid(1), 0\ncolumns = len(u)"
    if len(axes) == 2:
        position = (
            f"{rng.choice(['x, y', 'x, y', 'y, x'])} = ptxjit.grid(2)\nrows, columns = u.shape"
        )
    test, store = " and ".join(tests), Statement(rng.choice(stores))
    if rng.random() < 0.5:
        return Statement(position), Statement(f"if {test}:", (store,))
    return Statement(f"{position}\nif not ({test}):\n    return"), store


def time_loop(rng, names, axes, side):
    """The host's statements, which launch the kernels of these `names` on square arrays."""
    shape = (side,) * len(axes)
    view = rng.choice(["", "", "", ".T", "[::-1]"])
    host = [Statement(f"a, b, u, v = (each.reshape{shape}{view} for each in (w, x, y, z))")]
    block = (4, 2)[: len(axes)]
    launches = []
    for name in names:
        spare = rng.choice([0, 0, 0, 1, -1])
        grid = tuple(-(-side // each) + spare for each in block)
        margin = rng.choice(["0", "0", "1", "step % 2"])
        launches.append(Statement(f"{name}[{grid}, {block}](a, b, u, v, {margin}, scale)"))
        rotations = ["a, u = u, a", "b, a, u = a, u, b", "b, a, u = a, u, b", "b, u, v = u, v, b"]
        launches.append(Statement(rng.choice(rotations)))
    if rng.random() < 0.3:
        between = ["a *= 0.9", "u[1:4] = 0.5", "b[2:] += a[:-2]", "a = a.T", "u = u[::-1]"]
        launches.append(Statement(f"if step == 2:\n    {rng.choice(between)}"))
    return *host, Statement(f"for step in range({rng.randint(2, 7)}):", tuple(launches))
