"""The compilers that tests can use, skipping a test if this machine lacks one."""

import shutil
import sys
from pathlib import Path

import pytest
import ziglang

from nnkiln.execute.toolchains import find_toolchain
from nnkiln.targets import find_target

ARM_GCC = "arm-none-eabi-gcc"

# zig's `clang` is a plain Clang driver, which stands in for one that a user has installed.
_HEADERS = Path(ziglang.__file__).parent / "lib" / "include"
CLANG = f'"{sys.executable}" -m ziglang clang -isystem "{_HEADERS}"'


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def toolchain(target, cc=None, float_abi=None, cflags=()):
    if cc not in (None, CLANG):
        need(cc)
    return find_toolchain(find_target(target), cc, float_abi, cflags)


def runnable(target, cc=None):
    """A toolchain whose code this machine can run or emulate."""
    found = toolchain(target, cc)
    if found.target.qemu and found.target.proof == "emulated":
        need(found.target.qemu.program)
    return found
