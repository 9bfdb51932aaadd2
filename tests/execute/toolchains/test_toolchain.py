from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from nnkiln import InputError
from nnkiln.execute.toolchains.cache import cached
from nnkiln.support.words import split_words
from tests.execute.toolchains.installed import ARM_GCC, toolchain


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE", str(tmp_path / "caché folder"))


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("-Os  -g", ["-Os", "-g"]),
        (r"-IC:\Users\me\new -g", [r"-IC:\Users\me\new", "-g"]),
        (
            r'-I"C:\Program Files\x" -I\\server\share',
            [r"-IC:\Program Files\x", r"-I\\server\share"],
        ),
        (r"""-DA='"a\n b"' -DB=\"b\" -DC=#""", [r'-DA="a\n b"', '-DB="b"', "-DC=#"]),
    ],
)
def test_quoted_options_and_windows_paths_survive(typed, words):
    assert list(split_words(typed, "--cflags")) == words


def test_an_open_quote_is_refused():
    with pytest.raises(InputError, match="--cflags has a quote"):
        toolchain("host", cflags='-I"here')


def test_an_object_is_rebuilt_only_when_its_source_header_or_flags_change():
    files = {"a.c": '#include "a.h"\nint a = A + B;', "a.h": "#define A 1"}
    compiler = toolchain("cortex-m4", cflags="-DB=1")
    (first,) = compiler.compile(files)
    stamp = first.stat().st_mtime_ns
    assert compiler.compile(files) == [first]
    assert first.stat().st_mtime_ns == stamp
    changed = [
        *compiler.compile(files | {"a.h": "#define A 2"}),
        *compiler.compile(files | {"a.c": "int a = 4;"}),
        *toolchain("cortex-m4", cflags="-DB=4").compile(files),
    ]
    assert len({path.read_bytes() for path in (first, *changed)}) == 4


def test_builders_that_race_all_get_a_whole_file():
    together = Barrier(4)

    def make(path):
        with path.open("wb", buffering=0) as file:
            file.write(b"first half, ")
            together.wait()
            file.write(b"second half")

    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: cached("key", "file", make).read_bytes(), range(4)))
    assert found == {b"first half, second half"}


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path):
    (tmp_path / "caché folder").write_text("a file")
    with pytest.raises(InputError, match="NNKILN_CACHE"):
        toolchain("host").compile({"a.c": "int a;"})


@pytest.mark.parametrize("cc", [None, ARM_GCC])
def test_a_failing_compiler_is_quoted(cc):
    with pytest.raises(InputError, match=r"\n  a\.c:1:\d+: error: .*no good"):
        toolchain("cortex-m4", cc).compile({"a.c": "#error no good"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cortex-m4", "gcc"), "not for cortex-m4"),
        (("host", None, "hard"), "does not apply to host"),
        (("cortex-m4", None, "hard", "-mfloat-abi=soft"), "hard and soft"),
    ],
)
def test_a_compiler_that_cannot_serve_the_target_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        toolchain(*arguments)


def test_a_float_abi_among_the_flags_is_honoured():
    assert toolchain("cortex-m4", cflags="-mfloat-abi=soft").float_abi == "soft"
