"""Random expressions, each written twice: for a kernel, and for CPython with `rules` spelt out."""

import re
from typing import NamedTuple

from fuzz.rules import FLOATS, SIGNED, SMALL, UNSIGNED, arithmetic_type, common_type

INTEGERS = SIGNED + UNSIGNED
_EDGES = [127, 128, 255, 256, 65535, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40 + 3, 2**63 - 1]
_COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]


class Text(NamedTuple):
    kernel: str
    reference: str
    type: str | None = None


def fill(template, *parts, type=None, reference=None):
    """`template` for both sides, unless `reference` gives the other's."""
    parts = [part if isinstance(part, Text) else Text(str(part), str(part)) for part in parts]
    return Text(
        template.format(*(part.kernel for part in parts)),
        (reference or template).format(*(part.reference for part in parts)),
        type,
    )


def cast(type, value):
    name = "int64" if type == SMALL else type
    return fill("{}({})", name, value, type=name, reference="cast('{}', {})")


def converted(type, value):
    """`value` where the kernel converts it without being asked."""
    return fill("{1}", type, value, type=type, reference="cast('{}', {})")


def _kept_from_folding(value):
    """CPython works out arithmetic on literals itself, exactly, and may go beyond 64 bits."""
    names = set(re.findall(r"[a-z]\w*", value.kernel)) - {"and", "or", "not", "in", "if", "else"}
    return value if names or value.type != "int64" else cast("int64", value)


class Expressions:
    """`variables` has the type of each number in scope, `arrays` that of each vector's elements.

    `indices` are the variables that hold integers of modest size.
    """

    def __init__(self, random):
        self.random = random
        self.variables = {}
        self.arrays = {}
        self.indices = []
        self.functions = []  # Each is (name, parameter types, the vector's type, result types).

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, depth):
        return self.real(depth) if self.chance(0.3) else self.integer(depth)

    def of_type(self, type, depth):
        if type == "bool":
            return self.condition(depth)
        value = self.real(depth) if type in FLOATS else self.integer(depth)
        fits = type == SMALL and value.type not in ("uint32", "uint64")
        return value if fits or value.type == type else cast(type, value)

    def index(self, depth=2):
        """Arithmetic of the kind that addresses and trip counts are made of. It never wraps."""
        if depth == 0 or self.chance(0.3):
            if self.chance(0.25):
                return str(self.random.randint(0, 6))
            return self.pick(*self.indices, f"len({self.pick(*self.arrays)})")
        left, right = self.index(depth - 1), self.index(depth - 1)
        divisor = self.pick(2, 3, 4, 7, -2, f"len({self.pick(*self.arrays)})")
        return self.pick(
            *(f"({left} + {right})", f"({left} + {right})", f"({left} - {right})"),
            *(f"({left} * {right})", f"({left} // {divisor})", f"({left} % {divisor})"),
            *(f"min({left}, {right})", f"max({left}, {right})", f"({left} & 7)", f"({left} >> 1)"),
        )

    def position(self, array):
        """An index within a vector, none of which is empty."""
        index = self.index()
        return self.pick(
            *(f"{index} % len({array})", f"{index} % {array}.size", self.pick(0, -1)),
            *(f"{index} % -{array}.shape[0]", f"min(max({index}, 0), len({array}) - 1)"),
        )

    def load(self, array, position=None):
        position = position or self.position(array)
        return fill("{}[{}]", array, position, type=self.arrays[array], reference="{}[{}].item()")

    def _leaf(self, floats):
        def fitting(names):
            return [name for name, type in names.items() if (type in FLOATS) == floats]

        variables, arrays = fitting(self.variables), fitting(self.arrays)
        if variables and self.chance(0.55):
            name = self.pick(*variables)
            return fill(name, type=self.variables[name])
        if arrays and self.chance(0.5):
            return self.load(self.pick(*arrays))
        if floats:
            return self._float_literal()
        if self.chance(0.3):
            return fill(f"(+{self.index()})", type="int64")
        size = self.pick(*_EDGES) if self.chance(0.3) else self.random.randint(0, 9)
        return fill(f"({self.pick(size, size, -size)})", type="int64")

    def _float_literal(self):
        return fill(f"({self.pick(0.0, -0.0, 0.1, 0.5, 1.0, -1.5, 3.0, 7.25)})", type="float")

    def integer(self, depth):
        if depth == 0 or self.chance(0.15):
            return self._leaf(floats=False)
        form = self.pick(*["binary"] * 6, "shift", "unary", "cast", "cast", "choice", "other")
        if form == "cast":
            return cast(self.pick(*INTEGERS), self.number(depth - 1))
        if form == "other" and self.chance(0.3):
            return self._fold(depth)
        if form == "other":
            return self._call(depth, floats=False) or self.condition(depth - 1)
        left = self.integer(depth - 1)
        left = _kept_from_folding(left)
        wide = arithmetic_type(left.type, left.type)
        if form == "shift":
            count = self.integer(0) if self.chance(0.3) else self.pick(1, 3, 31, 32, 63, 64)
            reference = "shift('{1}', '{3}', {0}, {2})"
            symbol = self.pick("<<", ">>")
            return fill("({} {} {})", left, symbol, count, wide, type=wide, reference=reference)
        if form == "unary":
            if left.type in INTEGERS and self.chance(0.5):
                return converted(left.type, fill("(~{})", left))
            return converted(wide, fill(self.pick("(-{})", "abs({})", "({} ** 2)"), left))
        right = self.integer(depth - 1)
        if form == "choice":
            return self._choice(left, right, depth)
        symbol = self.pick("+", "+", "-", "*", "*", "//", "%", "&", "|", "^", "min", "max")
        return self.binary(symbol, left, right)

    def _fold(self, depth):
        name = f"each{depth}"
        clause = f"for {name} in range({self.index(1)} % 4)"
        self.indices.append(name)
        item, test = cast("int32", self.number(depth - 1)), self.condition(0)
        self.indices.remove(name)
        template = self.pick(
            *("sum({} {} if {})", "max(({} {} if {}), default=-1)", "int(any({} {} if {}))")
        )
        return cast("int64", fill(template, item, clause, test))

    def binary(self, symbol, left, right):
        if symbol in ("//", "%", "min", "max"):
            left, right = _alike_in_sign(left, right)
        types = {left.type, right.type}
        if symbol == "*" and "uint32" in types and types & {"int64", SMALL}:
            # The other factor might be a constant that counts as a uint32.
            left, right = cast("int64", left), cast("int64", right)
        keeps_type = symbol in ("&", "|", "^", "min", "max")
        type = (common_type if keeps_type else arithmetic_type)(left.type, right.type)
        if symbol == "*" and types == {"uint32"}:
            type = "uint64"
        if symbol == "/" and type not in FLOATS:
            type = "float"
        template = "{1}({0}, {2})" if symbol.isalpha() else "({} {} {})"
        reference = "apply('{1}', '{3}', {0}, {2})"
        return fill(template, left, symbol, right, type, type=type, reference=reference)

    def real(self, depth):
        if depth == 0 or self.chance(0.15):
            return self._leaf(floats=True)
        form = self.pick(*["binary"] * 5, "unary", "cast", "choice", "call")
        if form == "cast":
            return cast(self.pick(*FLOATS), self.number(depth - 1))
        left = self.real(depth - 1)
        if form == "call":
            return self._call(depth, floats=True) or left
        if form == "unary":
            if self.chance(0.3):
                reference = "sqrt('{1}', {0})"
                return fill("math.sqrt({})", left, left.type, type=left.type, reference=reference)
            return fill(self.pick("(-{})", "abs({})"), left, type=left.type)
        right = self.number(depth - 1)
        if form == "choice":
            return self._choice(left, right, depth)
        symbol = self.pick("+", "-", "*", "/", "min", "max")
        if symbol.isalpha() and right.type not in FLOATS:
            right = cast(left.type, right)
        if symbol in "*/" and arithmetic_type(left.type, right.type) == "float":
            # A folded constant beyond float32's range would be strong.
            right = self.load(self.pick(*self.arrays))
        return self.binary(symbol, *self.pick((left, right), (right, left)))

    def _choice(self, left, right, depth):
        if left.type == right.type:
            template = self.pick("({0} if {2} else {1})", "({0} or {1})", "({0} and {1})")
            return fill(template, left, right, self.condition(depth - 1), type=left.type)
        # A constant condition would be pruned, and then the types would not join.
        left, right = _alike_in_sign(left, right)
        type = common_type(left.type, right.type)
        element = self.load(self.pick(*self.arrays))
        if self.chance(0.5):
            return converted(type, fill("({} if {} else {})", left, element, right))
        return converted(type, fill("({}, {})[bool({}) - 1]", left, right, element))

    def condition(self, depth):
        form = self.pick("numbers", "numbers", "indices", "indices", "logic", "member")
        if form == "logic" and depth:
            template = self.pick("({} and {})", "({} or {})", "(not {})")
            return fill(template, self.condition(depth - 1), self.condition(depth - 1), type="bool")
        symbol = self.pick(*_COMPARISONS)
        if form == "member":
            group = self.pick(f"({self.index(1)}, 2, 5)", f"range({self.index(1)}, 9, 2)")
            return fill(f"({self.index()} {self.pick('in', 'not in')} {group})", type="bool")
        if form == "indices":
            rest = f" {self.pick(*_COMPARISONS)} {self.index(1)}" * self.chance(0.3)
            return fill(f"({self.index()} {symbol} {self.index(1)}{rest})", type="bool")
        left, right = self.number(depth), self.number(depth)
        if {left.type, right.type} == {"float", "float32"}:
            left, right = converted("float32", left), converted("float32", right)
        return fill("({} {} {})", left, symbol, right, type="bool")

    def _call(self, depth, floats):
        if not self.functions:
            return None
        name, parameters, element, results = self.pick(*self.functions)
        which = self.random.randrange(len(results))
        vectors = [array for array, type in self.arrays.items() if type == element]
        if not vectors or (results[which] in FLOATS) != floats:
            return None
        first, second = (self.of_type(type, depth - 1) for type in parameters)
        template = self.pick("{}({}, {}, {}, {})[{}]", "{}({}, {}, p0={}, p1={})[{}]")
        vector, index = self.pick(*vectors), f"{self.index(1)} % 9"
        return fill(template, name, vector, index, first, second, which, type=results[which])


def _alike_in_sign(left, right):
    """A negative constant beside a uint64 is refused, and any signed operand might be one."""
    if "uint64" not in (left.type, right.type) or {left.type, right.type} & set(FLOATS):
        return left, right
    return (each if each.type in UNSIGNED else cast("uint64", each) for each in (left, right))
