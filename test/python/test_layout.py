"""The check of which folder may include which finds each kind of violation."""

import subprocess

import pytest

from tools import ROOT

SOUND = {
    "include/PublicHeaders.txt": "Execution/*.h",
    "include/Execution/Run.h": "",
    "include/Formats/Format.h": "",
    "lib/Execution/Run.cpp": '#include "rp/Formats/Format.h"',
    "lib/Conversion/LRPToVector/Kernel.h": "",
}


def check(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return subprocess.run([ROOT / "scripts/check_layers.py", folder], capture_output=True, text=True, check=False)


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND).returncode == 0


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"lib/Emit/A.cpp": '#include "rp/Execution/Run.h"'}, "Emit may not include Execution"),
        ({"lib/Conversion/LRPToGPU/A.cpp": '#include "../LRPToVector/Kernel.h"'}, "LRPToGPU may not include"),
        ({"lib/Execution/A.cpp": '#include "../Conversion/LRPToVector/Kernel.h"'}, "private to lib/Conversion"),
        ({"lib/Runtime/Cpu/A.cpp": "#include <mlir/IR/Value.h>"}, "must build without MLIR"),
        ({"lib/Runtime/Cpu/A.cpp": '#include "rp/Formats/Format.h"'}, "must build without MLIR"),
        ({"lib/Misc/A.cpp": ""}, "has no place in the layers"),
        ({"include/Emit/A.h": "", "lib/Emit/A.cpp": '#include "rp/Emit/A.h"'}, "it belongs in lib/"),
        ({"include/Execution/Run.h": '#include "rp/Formats/Format.h"'}, "Format.h is not installed"),
        ({f"lib/Emit/A{number}.cpp": "" for number in range(17)}, "it has 17 sources"),
    ],
)
def test_a_violation_is_named(tmp_path, files, message):
    result = check(tmp_path, SOUND | files)
    assert result.returncode == 1 and message in result.stderr
