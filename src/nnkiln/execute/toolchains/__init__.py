"""Drive zig, or the user's GCC or Clang, to build objects, libraries and images."""

from nnkiln.execute.toolchains.cache import cache_folder
from nnkiln.execute.toolchains.library import build_library
from nnkiln.execute.toolchains.toolchain import Toolchain, find_toolchain, toolchain_for

__all__ = [
    "Toolchain",
    "build_library",
    "cache_folder",
    "find_toolchain",
    "toolchain_for",
]
