"""Copies the source without the `lazy` keyword, so that Python 3.14 can run it under Wine.

Each lazy import is removed, and each use of its name becomes an expression that imports it.
Modules are therefore still loaded on first use, and line numbers stay the same.
"""

import ast
import shutil

_SCOPE_NODE_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def copy_package(source, target):
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    for path in target.rglob("*.py"):
        path.write_bytes(remove_lazy_imports(path.read_bytes()))


def remove_lazy_imports(source):
    """Return `source` without lazy imports. Both are UTF-8, because `ast` counts bytes."""
    tree = ast.parse(source)
    imports = [node for node in ast.walk(tree) if getattr(node, "is_lazy", False)]
    expressions = dict(pair for node in imports for pair in _generate_expressions(node))
    replacements = [(node, "pass") for node in imports]
    replacements += [(node, expressions[node.id]) for node in _find_uses(tree, expressions.keys())]
    lines = source.splitlines(keepends=True)
    replacements.sort(key=lambda pair: (pair[0].lineno, pair[0].col_offset), reverse=True)
    for node, text in replacements:
        first_index, last_index = node.lineno - 1, node.end_lineno - 1
        line = (
            lines[first_index][: node.col_offset]
            + text.encode()
            + lines[last_index][node.end_col_offset :]
        )
        lines[first_index : last_index + 1] = [line, *[b"\n"] * (last_index - first_index)]
    return b"".join(lines)


def _generate_expressions(node):
    """Yield each name that the import statement binds, with an expression for its value."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = f"__import__({node.module!r}, fromlist=[{alias.name!r}])"
            yield alias.asname or alias.name, f"{module}.{alias.name}"
        elif alias.asname:
            yield alias.asname, f"__import__({alias.name!r}, fromlist=['__name__'])"
        else:
            yield alias.name.partition(".")[0], f"__import__({alias.name!r})"


def _find_uses(node, names):
    """Yield the reads of `names`, except in functions that have a local of that name."""
    if isinstance(node, _SCOPE_NODE_TYPES):
        names = names - {
            descendant.arg if isinstance(descendant, ast.arg) else descendant.id
            for descendant in ast.walk(node)
            if isinstance(descendant, ast.arg)
            or (isinstance(descendant, ast.Name) and isinstance(descendant.ctx, ast.Store))
        }
    if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _find_uses(child, names)
