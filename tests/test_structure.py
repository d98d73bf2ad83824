"""Import directions, import cycles, declared dependencies, and which modules may print."""

import ast
import graphlib
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
HEAVY_LIBRARIES = {
    *("distributed", "fastapi", "httpx", "matplotlib", "numba", "rich", "scipy", "skimage")
}

# Each package's modules and subpackages, in order. One may import only those that precede it.
LAYERS = {
    "core": "errors arrays threads storage batch serving probability losses ranking bootstrap "
    "layers schedules optimisers calibration critical_points inference training diagnosis "
    "estimators reports cli",
    "detector": "class_names boxes detections zones inputs network scan tracking labels outputs "
    "evaluation detector batch track_batch training server cli",
    "ranker": "pages text signals scoring ranker formats search batch evaluation training "
    "server cli",
}
DEVELOPMENT_EXTRAS = ("all", "test", "recipes", "clients", "benchmarks")
# Dependencies that no source file imports, with the library that loads each.
INDIRECT_DEPENDENCIES = {"python-multipart": "fastapi"}


def get_module_name(path):
    return ".".join(("slidewise", *path.relative_to(CHECKOUT).with_suffix("").parts))


TREES = {
    get_module_name(path): ast.parse(path.read_text("utf-8"))
    for package in LAYERS
    for path in (CHECKOUT / package).rglob("*.py")
}


def list_imported_names(module):
    """The full name of all that `module` imports, late imports and `import_extra` included."""
    for node in ast.walk(TREES[module]):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                relative_name = "." * node.level + (node.module or "")
                base = resolve_name(relative_name, module.rpartition(".")[0])
                yield from (f"{base}.{alias.name}" for alias in node.names)
            case ast.Call(func=ast.Name("import_extra"), args=[ast.Constant(name), *_]):
                yield name


def find_defining_module(name):
    """The source module that an imported name comes from, or None for a library's."""
    while name and name not in TREES and f"{name}.__init__" not in TREES:
        name = name.rpartition(".")[0]
    return name and (name if name in TREES else f"{name}.__init__")


IMPORTS = [(module, name) for module in TREES for name in list_imported_names(module)]
INTERNAL_IMPORTS = {
    (module, target)
    for module, name in IMPORTS
    if (target := find_defining_module(name)) and target != module
}


def list_loaded_modules(code):
    script = f"{code}\nimport json, sys; print(json.dumps(list(sys.modules)))"
    output = subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE)
    return json.loads(output.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [
        (r"slidewise\.core\.", r"slidewise\.(detector|ranker)\b"),
        (r"slidewise\.detector\.", r"slidewise\.ranker\b"),
        (r"slidewise\.ranker\.", r"slidewise\.detector\b"),
        (r"slidewise\.\w+\.(?!cli\.)", r"slidewise\.\w+\.cli\b|click\b|rich\b"),
        (r"slidewise\.", r"(pickle|torch|jax|sklearn(?!\.utils)|cv2|data|tests|benchmarks)\b"),
    ],
)
def test_forbidden_imports(importer, forbidden):
    """The estimators import `sklearn.utils` only when scikit-learn asks them for their tags."""
    matches = [
        pair for pair in IMPORTS if re.match(importer, pair[0]) and re.match(forbidden, pair[1])
    ]
    assert matches == []


@pytest.mark.parametrize("package", LAYERS)
def test_imports_follow_the_layer_order(package):
    order = [*LAYERS[package].split(), "__init__"]
    prefix = f"slidewise.{package}."
    layers = {module: module.split(".")[2] for module in TREES if module.startswith(prefix)}
    assert set(layers.values()) - set(order) == set(), "add these to LAYERS"
    assert [
        (module, target)
        for module, target in sorted(INTERNAL_IMPORTS)
        if module in layers and target in layers
        if order.index(layers[target]) > order.index(layers[module])
    ] == []


def test_no_import_cycles():
    sorter = graphlib.TopologicalSorter()
    for module, target in INTERNAL_IMPORTS:
        sorter.add(module, target)
    assert len(list(sorter.static_order())) > 100  # raises CycleError, which names the cycle


@pytest.mark.parametrize("package", ["detector", "ranker"])
def test_at_most_eight_top_level_modules(package):
    assert len(list((CHECKOUT / package).glob("*.py"))) <= 8


def test_declared_dependencies_are_exactly_those_imported():
    def normalise_name(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    groups = project["optional-dependencies"] | {"required": project["dependencies"]}
    declared = {
        normalise_name(requirement)
        for group in groups.keys() - DEVELOPMENT_EXTRAS
        for requirement in groups[group]
    }
    providers = packages_distributions()
    libraries = {name.partition(".")[0] for _, name in IMPORTS} - sys.stdlib_module_names
    imported = {
        normalise_name(distribution)
        for library in libraries - {"slidewise", "sklearn"}
        for distribution in providers.get(library, [library])
    }
    assert imported - declared == set(), "imported, but not declared"
    assert declared - imported == set(INDIRECT_DEPENDENCIES), "declared, but not imported"


def test_only_the_command_lines_print_or_exit():
    calls = [
        (module, ast.unparse(node.func))
        for module, tree in TREES.items()
        if ".cli." not in module
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
    ]
    assert [call for call in calls if call[1] in ("print", "sys.exit", "SystemExit")] == []


@pytest.mark.parametrize(
    "code",
    [
        "from slidewise.detector import Detector\n"
        f"Detector.load().detect({str(CHECKOUT / 'data/samples/street.jpg')!r})",
        "from slidewise.ranker import Ranker\nRanker.load().rank('tides', ['Two tides a day'])",
    ],
    ids=["detector", "ranker"],
)
def test_using_a_model_imports_no_training_plotting_or_command_code(code):
    forbidden = re.compile(
        r"slidewise\.(.*\b(training|optimisers|losses|diagnosis|reports|cli)|(detector|ranker)\.batch)\b"
    )
    modules = list_loaded_modules(code)
    assert [name for name in modules if forbidden.match(name) or name in HEAVY_LIBRARIES] == []


@pytest.mark.parametrize("program", ["detector", "ranker"])
def test_help_imports_no_heavy_library(program):
    code = f"from slidewise.{program}.cli import main\nmain.main(['--help'], standalone_mode=False)"
    assert HEAVY_LIBRARIES.isdisjoint(list_loaded_modules(code))
