"""Imports point one way, wherever in a file they stand."""

import ast
import functools
import graphlib
from typing import NamedTuple

import pytest
from support import ROOT, run_python

# Within each of these packages, a part may import only those before it.
ORDERS = {
    "ptxjit": """
        source errors memo linkable options store
        float_formats types pointers type_names scalars signatures records
        ir analysis passes frontend lowering intrinsics libdevice compiler
        runtime inspection library random extending frameworks
        compat bootstrap lazy __init__ cli __main__
    """.split(),
    "ptxjit.frontend": "bytecode values typing __init__".split(),
    "ptxjit.lowering": "common nvptx cpu __init__".split(),
    "ptxjit.runtime": """
        devices cache cpu cuda backend memory queueing data passing sanitizer dispatch fast
        contexts launcher prebuilt pickling kernel jit __init__
    """.split(),
}

# From which module to which part an import may go against that order, inside a function.
EXCEPTIONS = {
    ("ptxjit.runtime.kernel", "inspection"),  # `explain` and its kin are methods of a kernel.
}
# These forward names of the whole package to programs that were written for Numba.
FORWARDERS = {("ptxjit.compat.facade", "ptxjit"), ("ptxjit.compat.standin", "ptxjit")}

# The only places that may import each of these libraries.
GATEWAYS = {
    "llvmlite": ("ptxjit.lowering.common.llvm", "ptxjit.store"),
    "cuda.bindings": ("ptxjit.runtime.cuda.driver", "ptxjit.runtime.cuda.nvrtc"),
    "cuda": ("ptxjit.lowering", "ptxjit.runtime.cuda", "ptxjit.inspection.toolkit"),
    "numba": (),
    "torch": ("ptxjit.frameworks.pytorch",),
    "jax": ("ptxjit.frameworks.xla",),
    "cupy": (),
}


class Import(NamedTuple):
    importer: str
    line: int
    module: str
    member: str  # Empty for `import module`.
    is_deferred: bool  # It stands in a function, or is only for type checkers.
    is_executed: bool  # It is not only for type checkers.

    @property
    def target(self):
        return f"{self.module}.{self.member}".rstrip(".")

    def __repr__(self):
        return f"{self.importer}:{self.line} imports {self.target}"


@functools.cache
def imports_in(folder):
    found = []
    for path in sorted((ROOT / folder).rglob("*.py")):
        importer = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text("utf-8"))
        for_checkers = [
            statement
            for node in tree.body
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
            for statement in node.body
        ]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                pairs = [(alias.name, "") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{importer}:{node.lineno} has a relative import"
                pairs = [(node.module, alias.name) for alias in node.names]
            else:
                continue
            place = node not in tree.body, node not in for_checkers
            found += [Import(importer, node.lineno, *pair, *place) for pair in pairs]
    return found


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def part_of(name, package="ptxjit"):
    """`from ptxjit import jit` needs the whole package, and `from ptxjit import types` one part."""
    part = f"{name}.".removeprefix(f"{package}.").split(".")[0]
    return part if part in ORDERS[package] else "__init__"


def upward_imports(package):
    def rank(name):
        return ORDERS[package].index(part_of(name, package))

    return [
        each
        for each in imports_in("ptxjit")
        if is_within(each.importer, package)
        and is_within(each.target, package)
        and rank(each.target) > rank(each.importer)
    ]


@pytest.mark.parametrize("package", ORDERS)
def test_every_part_has_its_place(package):
    folder = ROOT.joinpath(*package.split("."))
    parts = {path.relative_to(folder).parts[0] for path in folder.rglob("*.py")}
    assert sorted(part.removesuffix(".py") for part in parts) == sorted(ORDERS[package])


def test_imports_point_toward_earlier_layers():
    upward = [e for e in upward_imports("ptxjit") if (e.importer, e.target) not in FORWARDERS]
    excused = {each: (each.importer, part_of(each.target)) for each in upward if each.is_deferred}
    assert [each for each in upward if excused.get(each) not in EXCEPTIONS] == []
    assert set(excused.values()) == EXCEPTIONS


@pytest.mark.parametrize("package", list(ORDERS)[1:])
def test_imports_point_toward_earlier_folders_within_a_layer(package):
    assert [each for each in upward_imports(package) if each.is_executed] == []


def test_no_module_of_the_runtime_leads_back_to_itself():
    packages = "ptxjit.runtime", "ptxjit.inspection"
    imports = [
        e for e in imports_in("ptxjit") if e.is_executed and is_within(e.importer, *packages)
    ]
    modules = {each.importer for each in imports}
    order = graphlib.TopologicalSorter()
    for each in imports:
        order.add(each.importer, each.target if each.target in modules else each.module)
    order.prepare()  # Which raises an error that lists any cycle.


def test_no_class_gets_members_from_a_later_layer():
    program = """
import ptxjit
from ptxjit import types
for cls in ptxjit.Kernel, ptxjit.DeviceArray, ptxjit.Device, ptxjit.Context, types.Array:
    for member in vars(cls).values():
        home = getattr(getattr(member, "fget", member), "__module__", "")
        assert not home.startswith("ptxjit.compat"), (cls, member)
"""
    run_python("-c", program)


def test_each_outside_library_is_imported_only_by_its_gateways():
    assert [
        each
        for each in imports_in("ptxjit")
        for library, gateways in GATEWAYS.items()
        if is_within(each.target, library) and not is_within(each.importer, *gateways)
    ] == []


def test_code_that_needs_a_gpu_imports_only_what_exists():
    """With no GPU, nothing else would run those imports."""
    statements = {
        f"from {each.module} import {each.member}" if each.member else f"import {each.module}"
        for folder in ("tests", "benchmarks", "examples")
        for each in imports_in(folder)
        if each.module.startswith("ptxjit.")
    }
    assert statements
    run_python("-c", "\n".join(sorted(statements)))


def test_compiling_to_ptx_never_loads_the_driver():
    program = """
import sys, ptxjit
def fill(a): a[0] = 1
assert ".entry" in ptxjit.compile_ptx(fill, (ptxjit.int32[:],), cc=(9, 0))[0]
print(sorted(name for name in sys.modules if name.startswith("cuda.bindings")))
"""
    assert run_python("-c", program).stdout.strip() == "[]"


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(before):
    program = f"""
import gc
{before}
state = gc.isenabled(), gc.get_freeze_count() > 1000
import ptxjit
assert state == (gc.isenabled(), gc.get_freeze_count() > 1000)
"""
    run_python("-c", program)
