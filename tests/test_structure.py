"""The shape of the source: no import circles, documented names, and types that catch mistakes."""

import ast
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import midline

SOURCE = Path(midline.__file__).parent
MISUSES = Path(__file__).with_name("misuses.txt")
PUBLIC = ["midline", *(f"midline.{name}" for name in ("adapters", "ir", "middlewares", "testing", "toolkit"))]


def public_objects():
    modules = map(importlib.import_module, PUBLIC)
    found = {name: getattr(module, name) for module in modules for name in module.__all__}
    return {
        name: value for name, value in found.items() if inspect.isclass(value) or inspect.isfunction(value)
    }


def test_no_module_imports_itself_by_way_of_others():
    trees = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_text("utf-8")
        )
        for path in SOURCE.rglob("*.py")
    }
    imports = {
        module: {
            submodule if (submodule := f"{node.module}.{name.name}") in trees else node.module
            for node in ast.walk(tree)  # those inside functions and for type checkers too
            if isinstance(node, ast.ImportFrom)
            for name in node.names
        }
        for module, tree in trees.items()
    }
    assert trees.keys() <= set(graphlib.TopologicalSorter(imports).static_order())


def test_every_public_name_has_a_docstring():
    objects = public_objects()
    members = {
        f"{name}.{member}": inspect.getdoc(getattr(value, member))
        for name, value in objects.items()
        if inspect.isclass(value) and name not in midline.toolkit.__all__
        for member, code in vars(value).items()
        if (inspect.isfunction(code) or isinstance(code, property))
        and not member.startswith(("_", "on_", "around"))
    }
    docs = {name: value.__doc__ for name, value in objects.items()} | members
    assert " ".join(name for name, doc in docs.items() if not doc) == ""


def value_classes():
    """`Profile` documents each of its many fields where it stands, and the other three are only ever read."""
    classes = (getattr(midline, name) for name in midline.__all__)
    return [
        c
        for c in classes
        if inspect.isclass(c)
        and attrs.has(c)
        and c.__name__ not in ("Profile", "Step", "Cost", "Explanation")
    ]


@pytest.mark.parametrize("cls", value_classes(), ids=lambda cls: cls.__name__)
def test_a_values_docstring_and_typed_replace_name_all_its_fields(cls):
    fields = [field.alias for field in attrs.fields(cls)]
    assert [name for name in fields if not re.search(rf"\b{name}:|`{name}`", cls.__doc__)] == []
    owner = next(base for base in cls.__mro__ if "def replace" in inspect.getsource(base))
    nodes = ast.walk(ast.parse(inspect.getsource(owner)))
    stub = next(node for node in nodes if getattr(node, "name", "") == "replace")
    assert [argument.arg for argument in stub.args.kwonlyargs] == fields


def test_strict_mypy_refuses_each_misuse_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    text = MISUSES.read_text("utf-8")
    (tmp_path / "misuses.py").write_text(text)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "misuses.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    refused = {int(line) for line in re.findall(r"misuses.py:(\d+): error", report)}
    assert refused == {number for number, line in enumerate(text.splitlines(), 1) if "# wrong" in line}, (
        report
    )
