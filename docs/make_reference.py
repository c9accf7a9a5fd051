"""Writes reference.md from the docstrings of the public names: `python docs/make_reference.py`."""

import functools
import inspect
import pkgutil
import re
import sys
import textwrap
import typing
from pathlib import Path

import ptxjit
from ptxjit.types import Type

PAGE = Path(__file__).with_name("reference.md")
HEADING = """# Reference

Every public name of `ptxjit`. `python docs/make_reference.py` writes this page from the docstrings.
"""

# A name goes in the section that has the longest prefix of its module.
SECTIONS = {
    "Kernels": "runtime inspection store",
    "Arrays and memory": "runtime.data runtime.memory",
    "Streams, events and graphs": "runtime.queueing",
    "Devices and outside code": "runtime.backend runtime.contexts runtime.devices runtime.prebuilt "
    "linkable library.declarations intrinsics.pointers",
    "In kernels: threads": "intrinsics.grid intrinsics.barriers intrinsics.warps intrinsics.cg "
    "intrinsics.atomic library.warp library.block",
    "In kernels: memory": "intrinsics.memory library.cache_hints library.pipeline",
    "In kernels: tiles": "intrinsics.tiles",
    "In kernels: numbers and loops": "intrinsics libdevice random library.wmma",
    "Library": "library extending compat",
    "Gradients": "library.gradients",
    "PyTorch and JAX": "frameworks",
    "Types": "types pointers type_names runtime.passing.arguments",
    "Errors": "errors",
    "Other": "",
}
# Users meet these as results, and never name them.
RESULTS = [
    "runtime.launcher:ForAll",
    "runtime.queueing.futures:Future",
    "runtime.backend:DeviceList",
    "inspection.explanation:Explanation",
    "library.ufuncs:Ufunc",
    "library.gufuncs:Gufunc",
    "library.tuning:Tuned",
]
LISTED_ONLY = {"libdevice"}  # It has hundreds of functions.
END_OF_PUBLIC = "# The rest is for the runtime."


def page():
    named = {name: getattr(ptxjit, name) for name in ptxjit.__all__}
    named |= {path.split(":")[1]: pkgutil.resolve_name(f"ptxjit.{path}") for path in RESULTS}
    entries = {title: [] for title in SECTIONS}
    entries["Types"] += list_types({n: v for n, v in named.items() if isinstance(v, Type)})
    for name, value in sorted(named.items(), key=place_in_section):
        if not isinstance(value, Type):
            entries[section_of(name, value)].append(entry(name, value))
    used = {title: found for title, found in entries.items() if found}
    contents = "\n".join(f"- [{title}](#{anchor(title)})" for title in used)
    sections = [f"## {title}\n\n" + "\n\n".join(found) for title, found in used.items()]
    return "\n\n".join([HEADING.strip(), contents, *sections]) + "\n"


def anchor(title):
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))


def place_in_section(item):
    name, value = item
    return has_heading(value), name.lower(), name


def has_heading(value):
    return inspect.ismodule(value) or (inspect.isclass(value) and not is_error(value))


def is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def section_of(name, value):
    if is_error(value):
        return "Errors"
    if inspect.ismodule(value):
        home = value.__name__
    else:
        home = variables()[name][0] if name in variables() else value.__module__
    matches = [
        (len(prefix), title)
        for title, prefixes in SECTIONS.items()
        for prefix in prefixes.split()
        if f"{home}.".startswith(f"ptxjit.{prefix}.")
    ]
    return max(matches, default=(0, "Other"))[1]


@functools.cache
def variables():
    """The module and the docstring of each variable that has one. Python itself drops these."""
    package, found = Path(ptxjit.__file__).parent, {}
    for path in sorted(package.rglob("*.py")):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        for name, text in re.findall(r'^(\w+) = .*\n"""(.*)"""$', path.read_text("utf-8"), re.M):
            found[name] = module, text
    return found


def list_types(types):
    spellings = {}
    for name, value in sorted(types.items()):
        spellings.setdefault(value, []).append(name)
    groups = (sorted(names, key=lambda n: (n != str(each), n)) for each, names in spellings.items())
    text = ", ".join(" = ".join(f"`{name}`" for name in group) for group in sorted(groups))
    return [textwrap.fill(f"For signatures, dtypes and casts: {text}.", 100)]


def entry(name, value):
    if not has_heading(value):
        return item(name, value)
    if inspect.isclass(value) and name != value.__name__:
        return f"### `{name}`\n\nThe same as `{value.__name__}`."
    parts = [f"### `{name}`", markdown(inspect.getdoc(value))]
    if name in LISTED_ONLY:
        return "\n\n".join([*parts, textwrap.fill(", ".join(f"`{n}`" for n in dir(value)), 100)])
    if inspect.ismodule(value):
        members = [(f"{name}.{each}", member) for each, member in module_members(value)]
    else:
        members = class_members(value)
    return "\n\n".join(parts + [item(*member) for member in members])


def module_members(module):
    for name in sorted(module.__all__):
        yield name, (member := getattr(module, name))
        if inspect.isclass(member) and member.__module__ == module.__name__:
            yield from ((f"{name}.{each}", method) for each, method in class_members(member))


def class_members(cls):
    """What has a docstring and comes before `END_OF_PUBLIC`, in the order of the source."""
    found = {}
    for owner in cls.__mro__:
        if owner.__module__.startswith("ptxjit."):
            public = inspect.getsource(owner).partition(END_OF_PUBLIC)[0]
            for name in re.findall(r"^    def ([a-zA-Z]\w*|__call__|__getitem__)\(", public, re.M):
                found.setdefault(name, getattr(owner, name))
    return [(name, member) for name, member in found.items() if member.__doc__]


def item(name, value):
    title = f"`{name}`"
    if is_error(value):
        title += f" ({', '.join(base.__name__ for base in value.__bases__)})"
    elif inspect.isfunction(value):
        title = f"`{name}{parameters(value)}`"
    variable = None if callable(value) else variables().get(name.rpartition(".")[2])
    text = variable[1] if variable else own_docstring(value)
    return f"- {title}" + (f":\n{textwrap.indent(markdown(text), '  ')}" if text else "")


def own_docstring(value):
    """Only ours, since those of Python and NumPy change between their versions."""
    if typing.get_origin(value) is typing.Annotated:
        return f"Annotates a parameter that takes {value.__metadata__[0].description}."
    is_ours = getattr(value, "__module__", "").startswith("ptxjit.")
    is_property = isinstance(value, property | functools.cached_property)
    return inspect.cleandoc(value.__doc__ or "") if is_ours or is_property else ""


class Spelt(str):
    __repr__ = str.__str__


def parameters(function):
    """With no annotations, since most are `Any`, and Python's versions print them differently."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and inspect.isclass(default):
            default = Spelt(default.__name__)
        return parameter.replace(annotation=parameter.empty, default=default)

    found = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in found if each.name != "self"]))


def markdown(docstring):
    """Paragraphs with indented lines keep their layout."""
    return "\n\n".join(
        f"```text\n{textwrap.dedent(each)}\n```" if re.search("^    ", each, re.M) else each
        for each in docstring.split("\n\n")
    )


if __name__ == "__main__":
    Path(*sys.argv[1:] or [PAGE]).write_text(page(), "utf-8")
