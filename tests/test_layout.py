"""The shape of the source: imports point downward, make no circle, and leave devices alone."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import rushlight

SOURCE = Path(rushlight.__file__).parent
FILES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
# From the bottom. Whatever is not listed is a public name, and lies above them all.
LAYERS = [
    ["core", "lazy"],
    ["engine.language"],
    ["engine.formulas"],
    ["engine.runtime"],
    ["engine.planning"],
    ["engine.cpu", "engine.cuda"],
    ["engine.backend"],
    ["engine.interception"],
    ["engine.graph"],
    ["engine.dispatch"],
    ["engine.ops"],
    ["engine.transforms"],
    ["engine.capture"],
]


def statements(node):
    if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from statements(child)


def imported_by(module):
    """A name that is put together at run time counts as every module that it could be."""
    for node in statements(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield full if (full := f"{node.module}.{each.name}") in FILES else node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            parts = getattr(node.args[0], "values", node.args[:1])
            if isinstance(parts[0], ast.Constant):
                fixed = (re.escape(x.value) if isinstance(x, ast.Constant) else ".+" for x in parts)
                yield from filter(re.compile("".join(fixed)).fullmatch, FILES)


IMPORTS = {module: (set(imported_by(module)) & set(FILES)) - {module} for module in FILES}


def place(module):
    """The number of a module's layer, and its package there."""
    for number, packages in enumerate(LAYERS):
        for package in packages:
            if f"{module}.".startswith(f"rushlight.{package}."):
                return number, package
    return len(LAYERS), ""


def test_imports_point_downward():
    wrong = [
        f"{module} -> {other}"
        for module, others in IMPORTS.items()
        for other in others
        if place(other)[0] > place(module)[0]
        or {place(module)[1], place(other)[1]} == {"engine.cpu", "engine.cuda"}
    ]
    assert sorted(wrong) == []


def test_the_engine_has_no_import_circle():
    inner = {module for module in FILES if place(module)[1]}
    order = TopologicalSorter({module: IMPORTS[module] & inner for module in inner}).static_order()
    assert set(order) == inner


def test_the_public_packages_have_no_import_circle():
    """The top level names everything, and files call ops through it."""
    outer = {module for module in FILES if not place(module)[1]} - {"rushlight"}
    order = TopologicalSorter({module: IMPORTS[module] & outer for module in outer}).static_order()
    assert set(order) == outer


def test_no_code_inspects_frames_or_the_heap():
    prying = re.compile(r"_getframe|currentframe|gc\.get_(referrers|referents|objects)")
    found = [name for name, path in FILES.items() if prying.search(path.read_text("utf-8"))]
    # `compile` watches the user's code, and names the line that it can't replay.
    assert [name for name in found if not name.startswith("rushlight.engine.capture.")] == []


def test_no_op_asks_which_device_it_is_on():
    """It asks `backend` for a routine or a trait. Making, moving and describing a tensor may ask."""
    asking = re.compile(r'\bis (not )?(devices\.)?CPU\b|[!=]= "(cpu|cuda)"|\.is_cuda\b')
    layers = ("engine.graph", "engine.dispatch", "engine.ops", "engine.capture")
    exempt = ("rushlight.engine.ops.creation.", "rushlight.engine.ops.tensor.")
    ops = [name for name in FILES if place(name)[1] in layers and not name.startswith(exempt)]
    assert [name for name in ops if asking.search(FILES[name].read_text("utf-8"))] == []
