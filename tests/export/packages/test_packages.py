"""What the packages hold, which core takes what, and what is refused."""

import json
import re
import zipfile
from xml.etree import ElementTree

import pytest

import nnkiln
from nnkiln.cli import main
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.compiled import load_built
from tests.support.programs import PRELUDE, filled_answer, numbers, run, small_model

ODD_NAME = '*/ ") ${x} <a> & #\nversion=9'
RISCV_GCC = "riscv64-unknown-elf-gcc"


def dense_model():
    b = Builder(0)
    return b, b.dense(b.input((1, 8), name=ODD_NAME), 4, name=ODD_NAME)


def save(folder, kind, target=None, model=None, **options):
    model = load_built(*(model or dense_model()))
    nnkiln.compile(model, target, **{"name": "net", **options}).save(folder, package=kind)
    return folder / "net"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return save(tmp_path_factory.mktemp("arduino"), "arduino")


@pytest.mark.parametrize(
    ("compiler", "flags", "target"),
    [
        (ARM_GCC, "-mcpu=cortex-m0plus", "cortex-m0"),
        (ARM_GCC, "-mcpu=cortex-m23", "cortex-m0"),
        (ARM_GCC, "-mcpu=cortex-m3", "cortex-m3"),
        (ARM_GCC, "-mcpu=cortex-m33+nodsp", "cortex-m3"),
        (ARM_GCC, "-mcpu=cortex-m4 -mfloat-abi=hard", "cortex-m4"),
        (ARM_GCC, "-mcpu=cortex-m7 -mfloat-abi=softfp", "cortex-m7"),
        (ARM_GCC, "-mcpu=cortex-m33", "cortex-m33"),
        (ARM_GCC, "-mcpu=cortex-m55 -mfloat-abi=soft", "cortex-m33"),
        (ARM_GCC, "-mcpu=cortex-m55 -mfloat-abi=hard", "cortex-m55"),
        (ARM_GCC, "-mcpu=cortex-r5 -mthumb", "portable"),
        (RISCV_GCC, "-march=rv32imac -mabi=ilp32", "rv32imc"),
        (RISCV_GCC, "-march=rv32ec -mabi=ilp32e", "portable"),
        (RISCV_GCC, "-march=rv64gc", "portable"),
        ("xtensa-lx106-elf-gcc", "", "portable"),
    ],
)
def test_the_compilers_macros_choose_the_code(library, compiler, flags, target):
    command = [need(compiler), *flags.split(), "-ffreestanding", "-Wundef", "-Werror", "-MM"]
    read = run([*command, "net.c", "net_weights.c"], library / "src")
    assert set(re.findall(r"([\w-]+)/net", read)) == {target}


def test_the_zip_is_the_library_and_the_manifests_agree(library):
    with zipfile.ZipFile(library.with_suffix(".zip")) as archive:
        zipped = set(archive.namelist())
    assert zipped == {f"net/{p.relative_to(library).as_posix()}" for p in library.rglob("*.*")}
    lines = (library / "library.properties").read_text().splitlines()
    keys = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= {*keys}
    platformio = json.loads((library / "library.json").read_text())
    assert (keys["name"], keys["version"]) == (platformio["name"], platformio["version"])
    assert (library / "src" / keys["includes"]).is_file()


def test_edits_are_never_lost(tmp_path):
    library = save(tmp_path, "arduino", "portable")
    sketch, source = library / "examples/SelfTest/SelfTest.ino", library / "src/net.c"
    sketch.write_text(mine := sketch.read_text() + "// Mine.\n")
    save(tmp_path, "arduino", "portable", optimize="ram")
    assert sketch.read_text() == mine
    source.write_text("/* Mine. */\n")
    with pytest.raises(nnkiln.InputError, match="has been changed"):
        save(tmp_path, "arduino", "portable")
    assert source.read_text() == "/* Mine. */\n"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("arduino", "ArduinoNet"),
        ("arduino", "n" * 64),
        ("esp-idf", "log"),
        ("esp-idf", "esp_timer"),
        ("cmsis-pack", "ad"),
        ("cmsis-pack", "n" * 33),
    ],
)
def test_a_forbidden_name_is_refused_with_one_that_does(tmp_path, kind, name):
    with pytest.raises(nnkiln.InputError, match="the name") as caught:
        save(tmp_path, kind, "portable", name=name)
    assert not list(tmp_path.iterdir())
    save(tmp_path, kind, "portable", name=re.search(r"--name (\w+)", str(caught.value))[1])


@pytest.mark.parametrize(
    ("kind", "target", "options", "message"),
    [
        ("esp-idf", "cortex-m3", {}, "cannot hold code for cortex-m3"),
        ("arduino", "portable", {"weights_file": True}, "sketch could not run"),
        ("pip", "portable", {}, "Choose arduino or"),
    ],
)
def test_what_a_package_cannot_hold_is_refused(tmp_path, kind, target, options, message):
    with pytest.raises(nnkiln.InputError, match=message):
        save(tmp_path, kind, target, **options)


def test_the_command_lists_each_core(tmp_path, capsys):
    builder, output = dense_model()
    (tmp_path / "net.tflite").write_bytes(builder.tflite(output))
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(tmp_path / "net.tflite"), "--package", "esp-idf", "-o", str(tmp_path)])
    assert re.search(r"rv32imc .*\nportable .*\nWrote net/, net.json", capsys.readouterr().out)


def taken_by(description, **device):
    """The files for a device, as CMSIS-Toolbox finds them: what it leaves unstated matches."""
    conditions = {each.get("id"): each for each in description.iter("condition")}

    def matches(rule):
        if rule.get("condition"):
            return holds(rule.get("condition"))
        return all(device.get(key, value) == value for key, value in rule.items())

    def holds(name):
        if name is None:
            return True
        require, accept, deny = (
            [*map(matches, conditions[name].iter(tag))] for tag in ("require", "accept", "deny")
        )
        return all(require) and any(accept or [True]) and not any(deny)

    return [each.get("name") for each in description.iter("file") if holds(each.get("condition"))]


def test_a_packs_conditions_give_each_device_one_cores_code(tmp_path):
    save(tmp_path, "cmsis-pack")
    with zipfile.ZipFile(tmp_path / "nnkiln.net.1.0.0.pack") as pack:
        description = ElementTree.fromstring(pack.read("nnkiln.net.pdsc"))
        assert {each.get("name") for each in description.iter("file")} < {*pack.namelist()}
    keil = {"Tcompiler": "ARMCC", "Toptions": "AC6"}
    for device, target in [
        ({"Dcore": "Cortex-M0+"}, "cortex-m0"),
        ({"Dcore": "Cortex-M4"}, "cortex-m4"),
        ({"Dcore": "Cortex-M7", "Tcompiler": "GCC"}, "cortex-m7"),
        ({"Dcore": "Cortex-M33", "Ddsp": "NO_DSP"}, "cortex-m3"),
        ({"Dcore": "Cortex-M33", "Ddsp": "DSP"}, "cortex-m33"),
        ({"Dcore": "Cortex-M55", "Ddsp": "DSP", "Dmve": "NO_MVE"}, "cortex-m33"),
        ({"Dcore": "Cortex-M85", "Ddsp": "DSP", "Dmve": "FP_MVE"}, "cortex-m55"),
        ({"Dcore": "Cortex-M4", "Toptions": "AC5"}, "portable"),
        ({"Dcore": "Cortex-M4", "Tcompiler": "IAR"}, "portable"),
        ({"Dcore": "Cortex-A7"}, "portable"),
    ]:
        files = taken_by(description, **keil | device)
        assert {file.partition("/")[0] for file in files} - {"common"} == {target}
        assert sorted(f.partition("/")[2] for f in files) == ["net.c", "net.h", "net_weights.c"]


IDF_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(app C)
set(CMAKE_C_FLAGS "-Og -Wall -Wextra -Werror -std=gnu2x")
macro(idf_component_register)
    cmake_parse_arguments(_ "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    set(COMPONENT_LIB component)
    add_library(component STATIC ${__SRCS})
    target_include_directories(component PUBLIC ${__INCLUDE_DIRS})
endmacro()
add_subdirectory(net)
add_executable(app main.c)
target_link_libraries(app component)
"""
IDF_MAIN = """
#include "net.h"
static net_arena arena;
int main(void)
{
    net_context net;
    CHECK(net_init(&net, &arena) == NET_OK);
    fill(net_input0(&net), NET_INPUT0_BYTES, 7);
    CHECK(net_run(&net) == NET_OK);
    show(net_output0(&net), NET_OUTPUT0_BYTES);
}
"""


@pytest.mark.sweep
def test_a_component_builds_with_a_stand_in_for_esp_idf(tmp_path):
    component = save(tmp_path, "esp-idf", model=small_model(name=ODD_NAME))
    (tmp_path / "CMakeLists.txt").write_text(IDF_PROJECT)
    (tmp_path / "main.c").write_text(PRELUDE + IDF_MAIN)
    run([need("cmake"), "-B", "build"], tmp_path)
    run(["cmake", "--build", "build"], tmp_path)
    assert numbers(run([tmp_path / "build/app"], tmp_path)) == [filled_answer(small_model(), 7)]
    strict = ["-O2", "-Wall", "-Wextra", "-Werror", "-std=gnu2x", "-ffreestanding", "-c"]
    c3 = [need(RISCV_GCC), "-march=rv32imc", "-mabi=ilp32"]
    for compiler in (c3, [need("xtensa-lx106-elf-gcc"), "-mlongcalls"]):
        run([*compiler, *strict, *component.glob("*.c")], tmp_path)
