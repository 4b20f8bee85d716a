#!/usr/bin/env python3
"""Checks which folder includes which, and that no folder grows too large. docs/architecture.md describes the layers."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

# A folder may include those in earlier rows. Folders in one row may not include each other.
# Subfolders that are not listed count as part of their parent.
LAYERS = [
    ["Formats", "Runtime"],
    ["Support", "Runtime/Cpu"],
    ["Runtime/Cuda", "Runtime/Distributed"],
    ["Arrays", "Emit"],
    ["Dialect/RP"],
    ["Dialect/LRP", "Codegen/Elements", "Sites"],
    ["Codegen/Evaluation"],
    ["Transforms"],
    ["Transforms/Numerics", "Transforms/Optimize", "Transforms/Buffers", "Transforms/Inspect", "Transforms/Tracing"],
    ["Conversion", "Import"],
    ["Conversion/Kernels", "Import/Solvers"],
    [
        "Conversion/RPToLinalg",
        "Conversion/RPToArith",
        "Conversion/RPToLRP",
        "Conversion/LRPToVector",
        "Conversion/LRPToGPU",
        "Conversion/MathToSleef",
        "Conversion/SCFToRuntime",
        "Conversion/VectorToLLVM",
        "Conversion/GPUToNVVM",
        "Import/StableHLO",
        "Import/HLO",
    ],
    ["Pipelines"],
    ["Execution"],
    ["Study"],
    ["Study/Core"],
    ["Study/Sweep", "Study/Search", "Study/Explain", "Study/Calibrate", "Study/Fit"],
    ["Reports", "CAPI"],
]
EXCEPTIONS = {
    # A rounding of a tensor becomes a linalg.generic in both conversions.
    ("Conversion/RPToArith", "Conversion/RPToLinalg"),
    # Study's public headers come before its subfolders, but runStudy calls into them.
    ("Study", "Study/Core"),
    ("Study", "Study/Sweep"),
    ("Study", "Study/Search"),
}
MOST_SOURCES = 16

ROWS = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}


def layer_of(path: Path) -> str | None:
    """The innermost listed folder around a file of include/ or lib/."""
    inner = Path(*path.parts[1:])
    return next((str(folder) for folder in inner.parents if str(folder) in ROWS), None)


def includes_of(root: Path, path: Path) -> Iterator[tuple[str, Path | None]]:
    """Each include as it is written, with the file if that is one of rp's own sources."""
    for name in re.findall(r'^#? *include ["<]([^">]+)', (root / path).read_text(), flags=re.M):
        target = root / "include" / name.removeprefix("rp/") if name.startswith("rp/") else root / path.parent / name
        yield name, target.resolve().relative_to(root) if target.is_file() else None


def check_include(path: Path, name: str, target: Path | None) -> Iterator[str]:
    own, other = layer_of(path), layer_of(target) if target else None
    if path.parts[1] == "Runtime" and (name.startswith("mlir") or (target and target.parts[1] != "Runtime")):
        yield f"{path}: the runtime must build without MLIR and the rest of rp, but includes {name}"
    elif target and target.parts[0] == "lib" and path.parts[:2] != target.parts[:2]:
        yield f"{path}: {name} is private to lib/{target.parts[1]}"
    elif own and other and other != own and ROWS[other] >= ROWS[own] and (own, other) not in EXCEPTIONS:
        yield f"{path}: {own} may not include {other}, but includes {name}"


def find_problems(root: Path) -> Iterator[str]:
    files = sorted(
        path.relative_to(root)
        for top in ("include", "lib", "python", "tools")
        for path in (root / top).rglob("*")
        if path.suffix in (".cpp", ".def", ".h", ".td")
    )
    users: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        is_library = path.parts[0] in ("include", "lib")
        if is_library and not layer_of(path):
            yield f"{path}: its folder has no place in the layers of {Path(__file__).name}"
        for name, target in includes_of(root, path):
            if target:
                users[target].append(path)
            if is_library:
                yield from check_include(path, name, target)

    patterns = (root / "include/PublicHeaders.txt").read_text().split()
    public = {path.relative_to(root) for pattern in patterns for path in (root / "include").glob(pattern)}
    for header in files:
        if header.parts[0] != "include" or header in public:
            continue
        if all(user.parts[:2] == ("lib", header.parts[1]) for user in users[header]):
            yield f"{header}: it is not public and no other folder uses it, so it belongs in lib/"
        yield from (f"{user}: it is public, but {header} is not installed" for user in users[header] if user in public)

    for folder, count in Counter(path.parent for path in files if path.suffix == ".cpp").items():
        if count > MOST_SOURCES:
            yield f"{folder}: it has {count} sources, and the limit is {MOST_SOURCES}"


if __name__ == "__main__":
    tree = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    sys.exit("\n".join(find_problems(tree.resolve())) or None)
