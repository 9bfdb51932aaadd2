"""TI's own compilers for its DSPs, which build a library but nothing that can run here."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nnkiln.execute.toolchains.commands import run_tool
from nnkiln.support.errors import InputError
from nnkiln.support.progress import announce


@dataclass(frozen=True)
class _Tools:
    archiver: str
    home: str
    """The environment variable that names their folder."""
    defaults: tuple[tuple[str, ...], ...]
    """Each is an option, then how the options that replace it start."""


_SHARED = (
    ("--abi=eabi", "--abi"),
    ("-O3", "-O", "--opt_level", "-o0", "-o1", "-o2", "-o3", "-o4"),
    ("--c99", "--c99", "--c11"),
    ("--gen_func_subsections", "--gen_func_subsections", "-mo"),
)
_TOOLS = {
    "cl2000": _Tools(
        "ar2000",
        "C2000_CGT_PATH",
        (
            ("-v28", "-v28", "--silicon_version"),
            ("-ml", "-ml", "--large_memory_model"),
            ("-mt", "-mt", "--unified_memory"),
            ("--float_support=fpu32", "--float_support"),
            *_SHARED,
        ),
    ),
    "cl6x": _Tools("ar6x", "C6X_GEN_INSTALL_PATH", (("-mv6600", "-mv", "--silicon_v"), *_SHARED)),
}
_OBJECT_FOLDER = ("--obj_directory", "-fr")


@dataclass(frozen=True)
class TiCompiler:
    name: str
    """`cl2000` or `cl6x`."""
    program: str | None = None
    """As the user gave it."""
    cflags: tuple[str, ...] = ()

    @property
    def added_flags(self) -> list[str]:
        """Our defaults, for what the user's options leave open."""
        return [
            default
            for default, *starts in _TOOLS[self.name].defaults
            if not any(flag.startswith(tuple(starts)) for flag in self.cflags)
        ]

    @property
    def description(self) -> str:
        return " ".join([self.name, *self.added_flags, *self._kept_flags()])

    def locate(self) -> tuple[Path, Path]:
        """Give the compiler and its archiver."""
        tools, wanted = _TOOLS[self.name], self.program or self.name
        home = os.environ.get(tools.home)
        found = shutil.which(wanted) or (home and shutil.which(wanted, path=Path(home, "bin")))
        if not found:
            raise InputError(
                f"cannot find TI's compiler {wanted}",
                f"Give its full path, put it on PATH, or set {tools.home} to the folder above its"
                f" bin. That variable is {f'now {home}' if home else 'not set'}.",
            )
        if self.name not in Path(found).name.lower():
            raise InputError(f"{wanted} is not {self.name}, which alone builds for this core")
        compiler = Path(found)
        archiver = shutil.which(tools.archiver, path=compiler.resolve().parent)
        if not (archiver := archiver or shutil.which(tools.archiver)):
            raise InputError(f"cannot find {tools.archiver}, beside {compiler} or on PATH")
        return compiler, Path(archiver)

    def library(self, files: Mapping[str, str]) -> bytes:
        """Compile each `.c` among `files`, with the others beside it, and archive the objects."""
        compiler, archiver = self.locate()
        command = [str(compiler), *self.added_flags, *self._kept_flags()]
        # It does not find its own stdint.h unless told.
        if (headers := compiler.resolve().parent.parent / "include").is_dir():
            command.append(f"--include_path={headers}")
        with tempfile.TemporaryDirectory(prefix="nnkiln-") as temporary:
            folder, objects = Path(temporary), list[Path]()
            for name, text in files.items():
                (folder / name).write_text(text, "utf-8", newline="\n")
            for source in (folder / name for name in files if name.endswith(".c")):
                announce(f"Building {source.name} with {self.name}")
                failure = f"{self.name} could not compile {source.name}"
                own = ["--compile_only", f"--obj_directory={folder}", str(source)]
                run_tool([*command, *own], failure, folder)
                if not (made := list(folder.glob(f"{source.stem}.o*"))):
                    raise InputError(failure, "It reported no error, but wrote no object file.")
                objects += [path for path in made if path.suffix in (".obj", ".o")]
            archive, failure = folder / "model.a", f"{archiver.name} could not make the library"
            run_tool([archiver, "r", archive, *objects], failure, folder)
            if not archive.is_file():
                raise InputError(failure, "It reported no error, but wrote no file.")
            return archive.read_bytes()

    def _kept_flags(self) -> Iterator[str]:
        """Objects go in a folder of ours, so none is left among the user's files."""
        flags = iter(self.cflags)
        for flag in flags:
            if flag in _OBJECT_FOLDER:
                next(flags, None)
            elif not flag.startswith(_OBJECT_FOLDER):
                yield flag
