"""The scripts in benchmarks/ take too long to run here, so their use of the package is read."""

import ast
import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest

PACKAGE = "neural_harmonics"
SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


def imported(tree):
    """Map each name that a script takes from the package to its dotted path."""
    paths = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths |= {each.asname or each.name: prefix + each.name for each in node.names}
    return {name: path for name, path in paths.items() if path.startswith(PACKAGE)}


def check(source):
    """Resolve every name from the package, and fit every call of one to its signature."""
    paths = imported(tree := ast.parse(source))

    def find(node):
        name, *attributes = ast.unparse(node).split(".")
        if name in paths and all(map(str.isidentifier, attributes)):
            return resolve_name(".".join([paths[name], *attributes]))
        return None

    for node in ast.walk(tree):
        match node:
            case ast.Name() | ast.Attribute():
                find(node)
            case ast.Constant(str(text)) if text.startswith(f"{PACKAGE}."):  # It is to be patched.
                resolve_name(text)
            case ast.Call(function, given, keywords) if found := find(function):
                signature, named = inspect.signature(found), {each.arg: each for each in keywords}
                is_unpacked = named.pop(None, None) or ast.Starred in map(type, given)
                (signature.bind_partial if is_unpacked else signature.bind)(*given, **named)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_a_script_uses_only_what_the_package_has(script):
    check(script.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "line", ["nh.Gone", "nh.load()", "nh.load(run, gone=1)", "patch('neural_harmonics.logs.gone')"]
)
def test_a_stale_use_is_found(line):
    with pytest.raises((AttributeError, TypeError)):
        check(f"import neural_harmonics as nh\n{line}")
