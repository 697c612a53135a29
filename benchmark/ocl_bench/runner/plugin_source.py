"""Hash a plugin's code, so that an edited plugin is never taken for its earlier self."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from pathlib import Path

from ocl_bench.files import hash_of


def source_hash(entry: EntryPoint, cls: type) -> str:
    """Covers the plugin's package or module, and those beside it that it imports."""
    top = sys.modules[entry.module.partition(".")[0]]
    root = Path(next(iter(getattr(top, "__path__", ())), None) or inspect.getfile(top)).parent
    # An editable install lists none of its code. A normal one lies among other people's packages.
    installed = {
        file.parts[0].removesuffix(".py") for file in (entry.dist and entry.dist.files) or ()
    }
    digests: dict[str, list[str]] = {}
    pending = [top.__name__]
    while pending:
        name = pending.pop()
        if name in digests or (top.__name__ in installed and name not in installed):
            continue
        files = sorted([*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")])
        sources = [file.read_bytes() for file in files]
        digests[name] = [hashlib.sha256(source).hexdigest() for source in sources]
        pending += [imported for source in sources for imported in _imports(source)]
    return hash_of([cls.__qualname__, {name: found for name, found in digests.items() if found}])


def _imports(source: bytes) -> Iterator[str]:
    """The top-level names that the code imports, anywhere in it."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # such a file cannot be part of a run
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            yield node.module.partition(".")[0]
