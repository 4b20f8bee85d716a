"""The one library of a wheel: what it needs, what it shows to other libraries, and the tools in it."""

import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from rp_mlir import _native
from tools import BIN, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TOOLS = sorted(folder.name for folder in (ROOT / "tools").glob("rp-*"))
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(_native.__file__).parents[1])}


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, env=ENVIRONMENT, **options).stdout


def as_pip_installs(tool, *arguments):
    module, function = PROJECT["scripts"][tool].split(":")
    return [sys.executable, "-c", f"import sys, {module}; sys.exit({module}.{function}())", *arguments]


def test_the_module_needs_no_compiler_and_no_second_openmp():
    needed = re.findall(r"NEEDED.*\[lib([a-zA-Z+]+)", output_of("readelf", "--dynamic", _native.__file__))
    assert "sleef" in needed and set(needed) <= {
        "c",
        "dl",
        "gcc",
        "m",
        "pthread",
        "rt",
        "sleef",
        "stdc++",
        "z",
        "zip",
        "zstd",
    }


def test_the_module_shows_only_its_entry_points():
    shown = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", _native.__file__).split()
    assert sorted(shown) == ["PyInit__native", *(f"rp{tool[3:].title().replace('-', '')}Main" for tool in TOOLS)]


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_has_its_own_flags_and_version(tool):
    def flags(*command):
        return set(re.findall(r"^  (--?[\w-]+)", output_of(*command, "--help"), re.MULTILINE))

    # A shared LLVM has the flags of all its backends, and the module only those of the backends that it holds.
    own, programs = flags(*as_pip_installs(tool)), flags(BIN / tool)
    assert own <= programs and {flag for flag in programs if flag.startswith(("--rp-", "--lrp-", "--round"))} <= own
    assert len(own) > 5
    assert re.fullmatch(r"rp [\d.]+, with LLVM 22[\d.]+\n", output_of(*as_pip_installs(tool, "--version")))


def test_a_tool_takes_any_bytes_as_a_name_and_gives_its_exit_status(tmp_path):
    path = os.fsencode(tmp_path) + b"/\xff x.mlir"
    assert subprocess.run(as_pip_installs("rp-run", path), env=ENVIRONMENT, capture_output=True).returncode == 1
    Path(os.fsdecode(path)).write_text((ROOT / "examples/harmonic.mlir").read_text())
    assert output_of(*as_pip_installs("rp-run", path, "--round=bf16", "--round-at=existing")) == "tensor<f32> 5.0625\n"


def test_ctrl_c_ends_a_tool(ctrl_c):
    command = as_pip_installs("rp-run", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=ENVIRONMENT) as tool:
        # This is more than a pipe holds, so the tool is reading by the time that it has been written.
        tool.stdin.write(b" " * (1 << 21))
        tool.stdin.flush()
        tool.send_signal(signal.SIGINT)
        assert tool.wait(60) == -signal.SIGINT


def test_another_sleef_in_the_process_is_not_called(tmp_path):
    names = "finz_sinf8_u10avx2", "finz_sinf16_u10avx512f", "finz_sinf4_u10advsimd"
    source = "".join(f"void Sleef_{name}(void) {{ __builtin_trap(); }}" for name in names)
    output_of("clang-22", "-xc", "-", "-shared", "-o", tmp_path / "other.so", input=source)
    script = f"""if True:
        import ctypes, numpy as np
        ctypes.CDLL("{tmp_path}/other.so", ctypes.RTLD_GLOBAL)
        import rp_mlir as rp
        text = "func.func @main(%x: T) -> T {{ %0 = rp.sine %x : T \\n return %0 : T }}".replace("T", "tensor<32xf32>")
        print(rp.compile(text)(np.ones(32, np.float32))[0])"""
    assert float(output_of(sys.executable, "-c", script)) == pytest.approx(0.841470985, abs=1e-7)


def test_a_build_names_all_that_it_lacks(tmp_path):
    # CMake then finds files only in the empty folder.
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "--preset=default", "-B", tmp_path / "build", *hidden]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("CMake Error") == 1
    assert re.search(r"apt-get install clang-22 .*libmlir-22-dev .*libsleef-dev libzip-dev", result.stderr)
    assert "sleef.h zip.h" in result.stderr and "environment.yml" in result.stderr
