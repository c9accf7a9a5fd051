"""Keeps LLVM's code generator from changing the sign of a selected zero.

It turns `x < 0.0 ? x : 0.0` into the machine's minimum, which takes -0.0 for the smaller zero, on
NVIDIA's GPUs and on Arm. It does so only if the comparison and the select have the same zero. Since
the sign makes no difference to a comparison, we write `x < -0.0` and `x > +0.0`. What then becomes
a minimum or a maximum is right.

This works on optimised text, because the optimiser both finds such zeros and drops their signs.
"""

from __future__ import annotations

import re
from collections import defaultdict

_COMPARISON = re.compile(
    r"^  (?P<result>%\S+) = fcmp (?P<predicate>olt|uge|ogt|ule) "
    r"(?P<type>(?:<\d+ x )?(?P<element>\w+)>?) (?P<value>%\S+), (?P<constant>[^%\n].*)$",
    re.MULTILINE,
)
_SELECT = re.compile(r"= select [^%\n]*(%\S+), (.*)")
# How LLVM prints +0.0 and -0.0.
_ZEROS = {"half": ("0xH0000", "0xH8000"), "bfloat": ("0xR0000", "0xR8000")}
_WIDE_ZEROS = "0.000000e+00", "-0.000000e+00"


def keep_signs_of_zeros(module: str) -> str:
    """The text of an optimised module, which is unchanged if no select is at risk."""
    arms = defaultdict(list)
    for condition, text in _SELECT.findall(module):
        arms[condition].append(f"{text},")

    def mended(found: re.Match[str]) -> str:
        value = f"{found['type']} {found['value']},"
        if found["predicate"].startswith("o"):
            is_extreme = any(each.startswith(value) for each in arms[found["result"]])
        else:
            is_extreme = any(f", {value}" in each for each in arms[found["result"]])
        if not is_extreme:
            return found[0]
        positive, negative = _ZEROS.get(found["element"], _WIDE_ZEROS)
        if found["predicate"] in ("ogt", "ule"):
            constant = found["constant"].replace(negative, positive)
        else:
            constant = re.sub(rf"(?<!-){re.escape(positive)}", negative, found["constant"])
            constant = constant.replace("zeroinitializer", f"splat ({found['element']} {negative})")
        return found[0].removesuffix(found["constant"]) + constant

    return _COMPARISON.sub(mended, module)
