"""The manual's code runs.

A page's Python blocks make one script. A comment such as `<!-- needs: gpu torch -->` on the line
before a block leaves it out where there is no GPU, or no such module.
"""

import importlib.util
import re
import textwrap

import pytest
from support import BACKEND, ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: ([\w ]+) -->\s*)?^ *```python\n(.*?)^ *```$", re.M | re.S)


def is_here(need):
    return BACKEND == "cuda" if need == "gpu" else importlib.util.find_spec(need) is not None


def script_of(text):
    """Each line has the number that it has on the page."""
    script = ""
    for block in BLOCK.finditer(text):
        if all(map(is_here, (block[1] or "").split())):
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
            script += textwrap.dedent(block[2])
    return script


def name_of(page):
    return str(page.relative_to(ROOT))


def test_blocks_are_found():
    page = (
        "# Title\n```python\na = 1\n```\n```text\nb\n```\n- Item\n  ```python\n  c = 2\n  ```\n"
        "<!-- needs: numpy no_such_module -->\n```python\nd\n```\n"
        "<!-- needs: numpy -->\n```python\ne = 3\n```\n"
    )
    lines = enumerate(script_of(page).splitlines(), 1)
    assert {number: line for number, line in lines if line} == {
        3: "a = 1",
        10: "c = 2",
        18: "e = 3",
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=name_of
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_md.py"
    if not script.write_text(script_of(page.read_text("utf-8")), "utf-8"):
        pytest.skip("every block needs something that is not here")
    monkeypatch.chdir(tmp_path)
    run_python(script, XLA_PYTHON_CLIENT_PREALLOCATE="false")  # Or JAX takes most of the GPU.
