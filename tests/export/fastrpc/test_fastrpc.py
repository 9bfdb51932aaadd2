"""The binaries that --fastrpc ships, run under QEMU on both sides of a stand-in for FastRPC."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from PIL import Image

import nnkiln
from nnkiln.execute.toolchains.commands import ZIG
from tests.execute.toolchains.installed import need, runnable
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.oracles import tflite_micro

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples" / "qualcomm"
SYSROOT = Path("/usr/aarch64-linux-gnu")
PUBLIC = [f"-I{os.environ['FASTRPC_SOURCE']}/inc"] if "FASTRPC_SOURCE" in os.environ else []
TARGET = "hexagon-v65"
HEIGHT, WIDTH, CLASSES = 12, 16, 7

SSH = """
import os, subprocess, sys
_, _, board, command = sys.argv
if board != "me@rb3":
    sys.exit("ssh: Could not resolve hostname")
command = command.replace("/sys/bus/soc/devices/soc0", ".")
sys.exit(subprocess.run(["sh", "-c", command], cwd=os.environ["BOARD_HOME"]).returncode)
"""
ELFSIGNER = """
import pathlib, sys
_, task, value, _, folder = sys.argv
if value == "0xbad":
    sys.exit("The licence was declined")
if task == "-t":
    pathlib.Path(folder, f"testsig-{value}.so").write_text("test signature")
else:
    source = pathlib.Path(value)
    pathlib.Path(folder, source.name).write_bytes(source.read_bytes() + b"signed")
"""
FFMPEG = """
import sys
from PIL import Image
Image.open(sys.argv[sys.argv.index("-i") + 1].removeprefix("file:")).save(sys.stdout.buffer, "PPM")
"""


def for_linux(*arguments):
    target = ["-target", "aarch64-linux-gnu.2.17", "-rtlib=none", "-O1", "-fno-sanitize=all"]
    subprocess.run([*ZIG, "cc", *target, "-Wall", "-Werror", *arguments], check=True)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\n{text}")
    path.chmod(0o755)
    return path


class Board:
    """A folder for its home, with stand-ins for FastRPC and for the programs round it."""

    def __init__(self, root):
        need("qemu-aarch64")
        if not SYSROOT.is_dir():
            pytest.skip("needs libc6-arm64-cross")
        self.home, self.driver = root / "home", root / "lib" / "libcdsprpc.so"
        self.home.mkdir()
        self.driver.parent.mkdir()
        (self.home / "serial_number").write_text("3735928559\n")
        source = shutil.copy(HERE / "cdsprpc.c", root)
        soname = "-Wl,-soname,libcdsprpc.so"
        for_linux("-shared", soname, *PUBLIC, f"-I{HERE}", source, "-o", self.driver)
        dsp = runnable(TARGET)
        objects = dsp.compile({name: (HERE / name).read_text() for name in ("dsp.c", "remote.h")})
        script(root / "bin" / "ssh", SSH)
        script(root / "bin" / "ffmpeg", FFMPEG)
        script(root / "the sdk" / "tools" / "elfsigner" / "elfsigner.py", ELFSIGNER)
        self.environment = {
            "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
            "BOARD_HOME": str(self.home),
            "HEXAGON_SDK_ROOT": str(root / "the sdk"),
            "LD_LIBRARY_PATH": str(self.driver.parent),
            "STAND_IN_DSP": str(dsp.link_image(objects, "")),
        }

    def start(self, *command, stdin=b"", **more):
        environment = self.environment | more
        return subprocess.run(
            command, input=stdin, capture_output=True, env=environment, timeout=90
        )

    def deploy(self, out, *options, **more):
        return self.start(sys.executable, out / "fastrpc" / "net_deploy.py", *options, **more)

    def run(self, folder, program, *arguments, stdin=b""):
        folder = self.home / folder
        emulator = ("qemu-aarch64", "-L", SYSROOT)
        return self.start(folder / "net_env", *emulator, folder / program, *arguments, stdin=stdin)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return Board(tmp_path_factory.mktemp("board"))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, board):
    """Deployed to `net`: its folder here, and its dequantized scores by TFLite Micro."""
    b = Builder()
    x = b.input((1, HEIGHT, WIDTH, 3), scale=1 / 128, zero_point=0)
    y = b.dense(b.reshape(b.max_pool(b.conv(x, 8, 3)), (1, HEIGHT * WIDTH * 2)), CLASSES)
    out = tmp_path_factory.mktemp("out")
    build = nnkiln.compile(load_built(b, y), TARGET, name="net", cflags="-Wall -Wextra -Werror")
    build.save(out, fastrpc=True)
    assert board.deploy(out, "me@rb3").returncode == 0

    def scores(pixels):
        (stored,) = tflite_micro(b.tflite(y), [(pixels[None] - 128).astype(np.int8)])
        return (stored[0].astype(float) - y.zero_point) * y.scale

    return out, scores


def frames(count):
    return np.random.default_rng(0).integers(0, 256, (count, HEIGHT, WIDTH, 3), np.uint8)


def classify(board, *arguments, folder="net"):
    return board.run(folder, "net_classify", "--mean", "128", "--std", "128", *arguments)


def test_two_contexts_give_the_reference_s_bits_through_the_stub(board, tmp_path):
    b = Builder()
    x, y = b.input((1, 6, 7, 20)), b.input((1, 6, 7, 20))
    outputs = (b.add(x, b.depthwise(y)), b.conv(x, 40, 3))
    build = nnkiln.compile(load_built(b, *outputs), TARGET, name="net", self_test=True)
    build.save(tmp_path, fastrpc=True)
    assert not list(tmp_path.rglob("*classify*"))
    assert board.deploy(tmp_path, "me@rb3", "--folder", "two", "--unsigned").returncode == 0
    folder, include = board.home / "two", f"-I{tmp_path}/fastrpc/host"
    for_linux(include, HERE / "two_contexts.c", folder / "libnet_stub.so", "-o", folder / "app")

    samples = [b.random_inputs() for _ in range(4)]
    done = board.run("two", "app", stdin=b"".join(a.tobytes() for each in samples for a in each))
    expected = (a for each in samples for a in tflite_micro(b.tflite(*outputs), each))
    assert (done.returncode, done.stdout) == (0, b"".join(a.tobytes() for a in expected))


def test_image_files_are_classified_and_a_bad_one_is_named(board, classifier, tmp_path):
    pixels, labels = frames(3), tmp_path / "labels.txt"
    paths = [tmp_path / name for name in ("a b.ppm", "c:d.PNG", "large.ppm", "short.ppm")]
    for path, image in zip(paths, (*pixels[:2], pixels[2].repeat(2, 0).repeat(2, 1)), strict=False):
        Image.fromarray(image).save(path)
    paths[3].write_bytes(paths[0].read_bytes()[:-1])
    labels.write_bytes("\ufeff".encode() + b"".join(b"%%s %d\r\n" % n for n in range(7)) + b"\r\n")
    done = classify(board, "--labels", labels, "--top", "7", paths[3], *paths[:3])
    assert (done.returncode, done.stderr.decode()) == (2, f"error: {paths[3]}: it is cut short\n")
    lines = iter(line.split("\t") for line in done.stdout.decode().splitlines())
    for path, expected in zip(paths, map(classifier[1], pixels), strict=False):
        for best in np.argsort(-expected, kind="stable"):
            name, index, score, label = next(lines)
            assert (name, int(index), label) == (str(path), best, f"%s {best}")
            assert float(score) == pytest.approx(expected[best], rel=1e-5)

    labels.write_text("one\ntwo\n")
    assert b"has 2 labels, and the model has 7" in classify(board, "--labels", labels, "x").stderr
    assert b"--std: it cannot be 0" in classify(board, "--std", "0", "x").stderr


def test_the_example_classifies_each_camera_frame(board, classifier):
    (out, scores), pixels, program = classifier, frames(6), board.home / "net" / "camera"
    host = out / "fastrpc" / "host"
    for_linux(f"-I{host}", EXAMPLE / "camera.c", host / "net_stub.c", board.driver, "-o", program)
    done = board.run("net", "camera", stdin=pixels.tobytes())
    found = [int(line.split()[3]) for line in done.stdout.splitlines()]
    assert (done.returncode, found) == (0, [scores(frame).argmax() for frame in pixels])
    assert len(set(found)) > 1


def test_the_script_signs_for_the_board_s_serial_number(board, classifier):
    folder = "it's a $(folder)"
    assert board.deploy(classifier[0], "me@rb3", "--folder", folder).returncode == 0
    assert (board.home / folder / "testsig-0xdeadbeef.so").is_file()
    assert (board.home / folder / "libnet_skel.so").read_bytes().endswith(b"signed")
    (board.home / folder / "testsig-0xdeadbeef.so").unlink()
    done = classify(board, "x", folder=folder)
    assert (done.returncode, b"FastRPC failed with 0x80000406" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "environment", "message"),
    [
        (["me@rb3"], {"HEXAGON_SDK_ROOT": ""}, "HEXAGON_SDK_ROOT is not set"),
        (["me@rb3", "--elfsigner", r"C:\No Such\elfsigner.py"], {}, r"find C:\No Such\elfsigner"),
        (["me@rb3", "--serial", "0xBAD"], {}, "The licence was declined"),
        (["me@rb3", "--serial", "twelve"], {}, "'twelve' is not a serial number"),
        (["nobody"], {}, "Could not resolve hostname"),
        (["me@rb3"], {"PATH": "/nowhere"}, "cannot run ssh"),
    ],
)
def test_a_failed_deployment_says_why(board, classifier, options, environment, message):
    done = board.deploy(classifier[0], *options, "--folder", "failed", **environment)
    assert done.returncode
    assert message in done.stderr.decode()
    assert b"Traceback" not in done.stderr
    assert not (board.home / "failed").exists()


def test_pixels_span_an_8_bit_input_unless_they_are_scaled(board, classifier, tmp_path):
    (pixels,) = frames(1)
    Image.fromarray(pixels).save(tmp_path / "x.ppm")
    done = board.run("net", "net_classify", "--top", "1", tmp_path / "x.ppm")
    assert float(done.stdout.split(b"\t")[2]) == pytest.approx(classifier[1](pixels).max(), 1e-4)


def test_a_library_from_another_build_is_refused(board, classifier, tmp_path):
    b = Builder()
    build = nnkiln.compile(load_built(b, b.max_pool(b.input((1, 4, 4, 8)))), TARGET, name="net")
    build.save(tmp_path, fastrpc=True)
    shutil.copytree(board.home / "net", board.home / "stale")
    shutil.copy(tmp_path / "fastrpc" / "libnet_skel.so", board.home / "stale")
    assert b"from another build" in classify(board, "x", folder="stale").stderr
    build.save(tmp_path)
    assert not list(tmp_path.rglob("*.so"))


def test_the_dsp_s_library_has_two_segments_one_export_and_the_abi_s_version(classifier):
    with (classifier[0] / "fastrpc" / "libnet_skel.so").open("rb") as file:
        elf = ELFFile(file)
        assert [each["p_flags"] for each in elf.iter_segments("PT_LOAD")] == [5, 6]
        tags = dict(struct.iter_unpack("<II", elf.get_section_by_name(".dynamic").data()))
        assert tags[0x70000001] == 3 and not tags.keys() & {15, 29}  # No search path.
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        exported = [each.name for each in symbols if each["st_shndx"] != "SHN_UNDEF"]
    assert exported == ["net_skel_handle_invoke"]


@pytest.mark.skipif(not PUBLIC, reason="needs a copy of qualcomm/fastrpc in FASTRPC_SOURCE")
def test_our_declarations_agree_with_the_public_headers(classifier, tmp_path):
    source = shutil.copy(HERE / "conformance.c", tmp_path)
    for_linux(*PUBLIC, f"-I{classifier[0]}/fastrpc/host", "-c", source, "-o", tmp_path / "x.o")


@pytest.mark.sweep
def test_groups_streaming_buffers_and_a_weights_file_go_through_too(board, tmp_path):
    b = Builder()
    b.dense(b.conv(b.conv(b.input((1, 12, 2, 8)), 8, (3, 1)), 8, (3, 1)), 5)
    options = dict.fromkeys(("user_inputs", "user_outputs", "weights_file"), True)
    options |= {"groups": 2, "stream": 4, "memories": {"fast": 512, "slow": "64K"}}
    nnkiln.compile(load_built(b), TARGET, name="net", **options).save(tmp_path, fastrpc=True)
    assert board.deploy(tmp_path, "me@rb3", "--folder", "all", "--unsigned").returncode == 0
    folder, include = board.home / "all", f"-I{tmp_path}/fastrpc/host"
    for_linux(include, HERE / "every_option.c", folder / "libnet_stub.so", "-o", folder / "app")
    (window,) = b.random_inputs()
    weights = (tmp_path / "net_weights.bin").read_bytes()
    done = board.run("all", "app", stdin=weights + window.tobytes())
    assert (done.returncode, done.stdout) == (0, tflite_micro(b.tflite(), [window])[0].tobytes())


def test_another_target_is_refused(tmp_path):
    b = Builder()
    build = nnkiln.compile(load_built(b, b.dense(b.input((1, 8)), 4)), "cortex-m4")
    with pytest.raises(nnkiln.InputError, match="a target other than Hexagon"):
        build.save(tmp_path, fastrpc=True)
    assert not list(tmp_path.iterdir())
