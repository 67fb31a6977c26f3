"""No circle of imports in Rust. `lint-imports` holds the Python to the same rule."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "rust_core"
CRATES = sorted(path.parent for path in ROOT.glob("**/src/lib.rs") if "target" not in path.parts)


def expand(tree):
    """`a::{b, c::d}` as [a, b] and [a, c, d]."""
    if group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        flat = ",".join(group[1] + item for item in group[2].split(",") if item)
        return expand(tree[: group.start()] + flat + tree[group.end() :])
    return [tuple(path.removesuffix("::self").split("::")) for path in tree.split(",")]


def modules(folder):
    """Each module's path, with the paths that its code outside tests imports or spells out."""
    found = {}
    for file in folder.rglob("*.rs"):
        module = tuple(
            part for part in file.relative_to(folder).with_suffix("").parts if part != "mod"
        )
        code = re.sub(r"//.*", "", re.split(r"#\[cfg\(test\)\]\s+mod \w+ \{", file.read_text())[0])
        trees = re.findall(r"\buse ([^;]+);|\b((?:crate|super)(?:::\w+)+)", code)
        found[() if module == ("lib",) else module] = [
            path for tree in trees for path in expand(re.sub(r" as \w+|\s", "", "".join(tree)))
        ]
    return found


def home(known, module, path):
    """The module that defines what `path` names in `module`, through any re-exports."""
    first, *rest = path
    if first == "crate":
        module = ()
    elif first == "super":
        module = module[:-1]
    elif (*module, first) in known:
        module = (*module, first)
    elif first != "self":
        return None
    if not rest:
        return module
    if rest[0] == "super" or (*module, rest[0]) in known:
        return home(known, module, rest)
    own = ("crate", *module, rest[0])
    imported = [path for path in known[module] if path[-1] == rest[0] and path != own]
    return home(known, module, imported[0]) if imported else module


def sort_siblings(folder):
    """A folder's files may use their `mod.rs`, but no two of its entries may use each other."""
    known, uses = modules(folder), defaultdict(set)
    for module, paths in known.items():
        for target in filter(None, (home(known, module, path) for path in paths)):
            for depth, (ours, theirs) in enumerate(zip(module, target, strict=False), start=1):
                if ours != theirs:
                    uses["::".join(module[:depth])].add("::".join(target[:depth]))
                    break
    return list(TopologicalSorter(uses).static_order())


@pytest.mark.parametrize("folder", CRATES, ids=lambda folder: folder.parent.name)
def test_no_modules_import_each_other(folder):
    assert sort_siblings(folder)


def test_a_circle_is_found_through_a_re_export(tmp_path):
    (tmp_path / "wal").mkdir()
    (tmp_path / "lib.rs").write_text("pub use wal::{Ring, Wal};")
    (tmp_path / "wal/mod.rs").write_text("pub use ring::Ring;")
    (tmp_path / "wal/ring.rs").write_text("use super::header::{self, Header};")
    (tmp_path / "wal/header.rs").write_text("use crate::Wal;")
    assert sort_siblings(tmp_path) == ["wal::header", "wal::ring"]
    (tmp_path / "wal/header.rs").write_text("use crate::{Ring, Wal};")
    with pytest.raises(CycleError):
        sort_siblings(tmp_path)
