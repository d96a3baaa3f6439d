"""A hash of the code that some modules import, without comments, docstrings and formatting.

Imports are followed through the source, inside functions too, and nothing is executed. Installed libraries are
not followed, wherever they are installed.
"""

import ast
import hashlib
import importlib.util
import platform
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from ictaflow.files import hash_file, hash_json

_OWN_PACKAGE = __name__.partition(".")[0]
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}
_RECORDED_LIBRARIES = (
    "ictaflow numpy scipy torch lightgbm catboost xgboost xgboost-cpu mne pyarrow timescoring snakemake"
)


class CodeHash(NamedTuple):
    digest: str
    files: list[str]


class CodeHasher:
    """Finds and reads each module once, for a process that hashes many sets of roots at the same time."""

    def __init__(self) -> None:
        self._find_file = cache(_find_file)
        self._is_library = cache(_is_library)
        self._get_module = cache(self._read_module)

    def hash_roots(self, roots: Iterable[str], follow_own_package: bool = True) -> CodeHash:
        pending = [(module, name) for module, _, name in (root.partition(":") for root in roots)]
        packages = {module.partition(".")[0] for module, _ in pending} | {_OWN_PACKAGE}
        # A root without a file, such as a notebook's cell, cannot be compared, so it never equals an earlier one.
        hashes = {
            f"{module}:{name}": uuid.uuid4().hex for module, name in pending if not self._find_file(module)
        }
        files, visited = set(), set()
        while pending:
            module, name = key = pending.pop()
            package = module.partition(".")[0]
            if key in visited or (package == _OWN_PACKAGE and not follow_own_package):
                continue
            visited.add(key)
            file = self._find_file(module)
            if not file or (package not in packages and self._is_library(module, file)):
                continue
            hashes[f"{module}:{name}"], templates, imported_modules = self._get_module(module, name, file)
            hashes |= {f"{module}/{path.relative_to(file.parent)}": hash_file(path) for path in templates}
            files |= {file, *templates}
            pending += [(imported, "") for imported in imported_modules]
        return CodeHash(hash_json(hashes), sorted(map(str, files)))

    def _read_module(self, module: str, root_name: str, file: Path) -> tuple[str, list[Path], set[str]]:
        """Return the module's hash, its Jinja templates, and the absolute names of the modules that it runs."""
        digest, imports = _parse_source(_read_source(module, file), root_name)
        uses_templates = any(origin == "jinja2" for origin, _ in imports)
        templates = list(filter(Path.is_file, file.parent.glob("templates/**/*"))) if uses_templates else []
        parent = module.rpartition(".")[0]
        modules = {parent} - {"", _OWN_PACKAGE}  # our top level imports the whole API
        for origin, name in imports:
            with suppress(ImportError):  # a relative import outside a package
                origin = importlib.util.resolve_name(origin, module if file.stem == "__init__" else parent)
                modules.add(f"{origin}.{name}" if name and self._find_file(f"{origin}.{name}") else origin)
        return digest, templates, modules


def hash_imported_code(roots: Iterable[str], *, follow_own_package: bool = True) -> CodeHash:
    """Return the hash of the `roots` and of all modules that they import, and the files that it covers.

    A root is `module` or `module:name`. If `name` is a function, or a `Class.method` that the module defines, the
    sibling functions that it does not refer to are left out, with their imports. The roots' packages are followed
    even if they are installed as libraries.
    """
    return CodeHasher().hash_roots(roots, follow_own_package)


@cache
def hash_own_package() -> str:
    """Return a hash of the bytes of all our modules, for commands that must start faster than they can be parsed."""
    return hash_json([hash_file(file) for file in sorted(Path(__file__).parent.rglob("*.py"))])


def _find_file(module: str) -> Path | None:
    """Return the file of `module` without importing it; None for the standard library or a namespace package."""
    package, *parts = module.split(".")
    if package in sys.stdlib_module_names:
        return None
    candidates = []
    if loaded_file := getattr(sys.modules.get(module), "__file__", None):
        candidates.append(Path(loaded_file))
    with suppress(ValueError):  # raised for a loaded module that has no spec
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and not parts:
            candidates.append(Path(spec.origin))
        for directory in (spec and parts and spec.submodule_search_locations) or []:
            stem = Path(directory, *parts)
            candidates += [Path(f"{stem}{suffix}") for suffix in ("/__init__.py", *EXTENSION_SUFFIXES, ".py")]
    return next(filter(Path.is_file, candidates), None)


def _is_library(module: str, file: Path) -> bool:
    """Return whether an installer wrote `file`: into `site-packages`, or elsewhere as `pip --target` does."""
    file = file.resolve()
    if _LIBRARY_DIRECTORIES.intersection(file.parts):
        return True
    directory = file.parents[: module.count(".") + 1 + (file.stem == "__init__")][-1]
    return f"\n{file.relative_to(directory).as_posix()}," in _read_installer_records(directory)


@cache
def _read_installer_records(directory: Path) -> str:
    return "".join(f"\n{file.read_text(errors='replace')}" for file in directory.glob("*.dist-info/RECORD"))


def _read_source(module: str, file: Path) -> bytes:
    """Return the source. A loaded module keeps its first one until it is reloaded, since that is the code that runs."""
    source = file.read_bytes()
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return vars(spec).setdefault("_hashed_source", source) if spec else source


@cache
def _parse_source(source: bytes, root_name: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the hash of `source`, and its imports as (module, imported name or "")."""
    try:
        tree = ast.parse(source, optimize=2)  # removes docstrings
        for node in tree.body:
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
                node.body = []  # never executed
        _remove_unused_functions(tree, root_name)
        return hash_json(ast.dump(tree)), list(_find_imports(tree))
    except SyntaxError, RecursionError:  # such as a compiled extension
        return hashlib.sha256(source).hexdigest(), []


def _remove_unused_functions(scope: ast.Module | ast.ClassDef, root_name: str) -> None:
    """Remove the functions of `scope` that are not reachable by name from `root_name`, if that is one of them."""
    class_name, _, root_name = root_name.rpartition(".")
    if class_name:
        for node in scope.body:
            if isinstance(node, ast.ClassDef) and node.name == class_name:
                _remove_unused_functions(node, root_name)
        return
    functions = (node for node in scope.body if isinstance(node, ast.FunctionDef))
    unused = {node.name: node for node in functions if not node.name.startswith("__")}
    if unused.pop(root_name, None):
        used = [node for node in scope.body if node not in unused.values()]
        reference_field = "attr" if isinstance(scope, ast.ClassDef) else "id"
        for statement in used:  # grows during the loop
            names = (getattr(node, reference_field, "") for node in ast.walk(statement))
            used += [unused.pop(name) for name in names if name in unused]
        scope.body = [node for node in scope.body if node in used]


def _find_imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                yield from ((alias.name, "") for alias in aliases)
            case ast.ImportFrom(origin, aliases, level):
                yield from (("." * level + (origin or ""), alias.name) for alias in aliases)
            case ast.Call(callee, [ast.Constant(str(name))]) if "import_module" in ast.unparse(callee):
                yield name, ""


def get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED_LIBRARIES.split():
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
