"""Stand-ins for TI's compilers and archivers, which build for this machine with GCC.

They take the branches that are meant for TI's compiler, and an `_nassert` that is false traps.
"""

import json
import os
import sys

from tests.execute.toolchains.installed import need

_COMPILER = """
import json, pathlib, subprocess, sys
*options, source = sys.argv[1:]
with open(pathlib.Path(__file__).with_name("calls"), "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if "--broken" in options:
    sys.exit('"' + source + '", line 1: error #1965: cannot open source file')
assert "--compile_only" in options
(folder,) = (each.partition("=")[2] for each in options if each.startswith("--obj_directory"))
made = pathlib.Path(folder, pathlib.Path(source).stem + ".obj")
sys.exit(subprocess.call([
    "gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas",
    "-D__TI_COMPILER_VERSION__=1", "-D_nassert(x)=((x) ? (void)0 : __builtin_trap())",
    "-c", source, "-o", made,
]))
"""
_ARCHIVER = """
import subprocess, sys
assert sys.argv[1] == "r"
sys.exit(subprocess.call(["ar", "rcs", *sys.argv[2:]]))
"""


class TiTools:
    def __init__(self, folder, compiler="cl2000"):
        need("gcc"), need("ar")
        self.home = folder / "ti cgt"
        self.compiler = self.home / "bin" / compiler
        self.compiler.parent.mkdir(parents=True)
        (self.home / "include").mkdir()
        for name, text in ((compiler, _COMPILER), (f"ar{compiler[2:]}", _ARCHIVER)):
            self.compiler.with_name(name).write_text(f"#!{sys.executable} -S\n{text}")
            self.compiler.with_name(name).chmod(0o755)

    def on_path(self, monkeypatch):
        monkeypatch.setenv("PATH", str(self.compiler.parent), prepend=os.pathsep)
        return self

    @property
    def calls(self):
        return list(map(json.loads, self.compiler.with_name("calls").read_text().splitlines()))
