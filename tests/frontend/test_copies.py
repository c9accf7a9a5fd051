"""What CPython copies is merged again, and what only looks alike is not."""

import ast

import numpy as np
import pytest
from support import call, run_python

import ptxjit

TAIL = """
def kernel(a):
    if a[0] > 0:
        a[1] = 1
    else:
        a[2] = 2
    sync()
"""
WHILE_TEST = """
def kernel(a):
    while a[0] > 5 or step(a):
        a[1] += 1
"""
CONDITIONAL_ARGUMENT = """
def kernel(a):
    step(a if a[0] else a)
"""
TWO_BARRIERS = """
def kernel(a):
    if a[0] > 0:
        a[1] = 1
        sync()
        a[1] = 2
    else:
        a[2] = 2
        sync()
"""


def step(a):
    ptxjit.syncthreads()
    return a[1] < 3


def define(source, positions):
    tree = ast.parse(source)
    if not positions:
        for node in ast.walk(tree):
            node.lineno = node.end_lineno = 1
            node.col_offset = node.end_col_offset = 0
    scope = {"sync": ptxjit.syncthreads, "step": step}
    exec(compile(tree, "<generated>", "exec"), scope)
    return scope["kernel"]


@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize(
    "source, count", [(TAIL, 1), (WHILE_TEST, 1), (CONDITIONAL_ARGUMENT, 1), (TWO_BARRIERS, 2)]
)
def test_there_are_as_many_barriers_as_in_the_source(source, count, positions):
    typed = ptxjit.jit(define(source, positions)).inspect_types(ptxjit.int64[:])
    assert typed.count("barrier") == count


@pytest.mark.parametrize("positions", [True, False])
def test_like_statements_in_two_arms_keep_their_own_types(positions):
    source = """
def kernel(flag, big, small, out):
    if flag:
        t = big
        out[0] = t
    else:
        t = small
        out[0] = t
"""
    out = np.zeros(1, np.int64)
    ptxjit.jit(define(source, positions))[1, 1](True, 2**40 + 1, np.float32(1), out)
    assert out[0] == 2**40 + 1


def test_a_conditional_expression_joins_its_types_on_every_version():
    def choose(flag, integer, real, out):
        out[0] = integer if flag else real

    def run(out):
        choose(out[0] == 0, 2**24 + 1, np.float32(0), out)
        return out[0]

    assert call(run, np.zeros(1, np.int64)) == 2**24


def test_copies_merge_without_column_positions():
    script = f"""
import ptxjit
sync = ptxjit.syncthreads
{TAIL}
print(ptxjit.jit(kernel).inspect_types(ptxjit.int64[:]).count("barrier"))
"""
    assert run_python("-X", "no_debug_ranges", "-c", script).stdout.strip() == "1"
