import os
import shutil
import sys

import pytest

from nnkiln.execute.toolchains import build_library
from nnkiln.execute.toolchains.cache import cached
from tests.execute.toolchains.installed import ARM_GCC, toolchain


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE", str(tmp_path / "caché folder"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "caché folder"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1] + b"?"])
def test_damaged_files_are_built_again(cache, damage):
    files, compiler = {"a.c": "int a = 5;"}, toolchain("cortex-m4", ARM_GCC)
    whole = build_library("a", files, compiler)
    for suffixes in ((".a",), (".o", ".a"), (".json",)):
        for path in files_in(cache):
            if path.suffix in suffixes:
                path.write_bytes(damage(path.read_bytes()))
        assert build_library("a", files, compiler) == whole


@pytest.mark.parametrize(
    ("cc", "cflags"), [(None, "-include cfg.h"), (ARM_GCC, "-include cfg.h"), (ARM_GCC, "@flags")]
)
def test_a_change_to_a_header_that_a_header_includes_is_built(tmp_path, cc, cflags):
    (tmp_path / "flags").write_text("-include cfg.h")
    (tmp_path / "cfg.h").write_text('#include "my $ #words.h"')
    for word in ("first word", "other word"):
        (tmp_path / "my $ #words.h").write_text(f'#define WORD "{word}"')
        compiler = toolchain("cortex-m4", cc, cflags=cflags)
        assert word.encode() in build_library("a", {"a.c": "char a[] = WORD;"}, compiler)


def test_a_new_header_that_hides_another_is_built(tmp_path):
    compiler = toolchain("cortex-m4", ARM_GCC, cflags="-I near -Ifar")
    for folder in ("near", "far"):
        (tmp_path / folder).mkdir()
    for folder in ("far", "near"):
        (tmp_path / folder / "word.h").write_text(f'char a[] = "{folder} word";')
        (built,) = compiler.compile({"a.c": "#include <word.h>"})
        assert f"{folder} word".encode() in built.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_another_compiler_with_the_same_name_and_version_builds_again(tmp_path):
    real = shutil.which(toolchain("cortex-m4", ARM_GCC).command[0])
    for word in ("first", "the second"):
        (tmp_path / "cc").write_text(f'#!/bin/sh\nexec {real} \'-DWORD="{word}"\' "$@"')
        (tmp_path / "cc").chmod(0o755)
        (built,) = toolchain("cortex-m4", "./cc").compile({"a.c": "char a[] = WORD;"})
        assert word.encode() in built.read_bytes()


def test_the_cache_is_bounded_and_keeps_what_is_in_use(cache, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_SIZE", "1M")
    (cache / "builds-v1" / "key").mkdir(parents=True)
    (cache / "builds-v1" / "key" / "old.o").write_bytes(bytes(2**20))
    made = []

    def entry(number):
        def make(path):
            made.append(number)
            path.write_bytes(bytes([number]) * 50_000)

        return cached(number, "file", make)

    for number in range(1, 60):
        for path in cache.glob("*/*"):  # An hour passes.
            os.utime(path, (path.stat().st_mtime - 3600,) * 2)
        favourite = entry(0)
        assert entry(number).exists() and favourite.exists()
        assert number < 3 or sum(path.stat().st_size for path in files_in(cache)) <= 2**20
    assert made == list(range(60))
