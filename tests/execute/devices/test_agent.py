import json
import random
import subprocess
import sys

import numpy as np
import pytest

import nnkiln
from nnkiln import CheckError, InputError
from nnkiln.cli import main
from nnkiln.execute.devices.agent import link
from nnkiln.execute.toolchains.commands import ZIG
from tests.execute.devices.qemu_board import TICKS_AN_INSTRUCTION, build_firmware, running, terminal
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder
from tests.support.oracles import tflite_micro
from tests.support.stateful import add_svdf, sequence
from tests.support.stored import StoredModel, load, micro_sequence

serial = pytest.importorskip("serial")

OPTIONS = ("--target", "cortex-m4", "--name", "m")


class Case:
    """A model whose input and output each take several messages, and its firmware."""

    def __init__(self, folder, seed):
        self.builder = b = Builder(seed=seed)
        b.conv(b.conv(b.input((1, 10, 10, 3)), 4), 2)
        self.folder, self.path = folder, folder / "model.tflite"
        self.path.write_bytes(b.tflite())
        self.build = self.compile()

    def compile(self, **options):
        return nnkiln.compile(nnkiln.load(self.path), "cortex-m4", name="m", cc=ARM_GCC, **options)

    def check(self, device, runs):
        for _ in range(runs):
            sample = self.builder.random_inputs()
            (expected,) = tflite_micro(self.path.read_bytes(), sample)
            assert np.array_equal(device.run(*sample)[0], expected)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    need(ARM_GCC)
    made = Case(tmp_path_factory.mktemp("board"), seed=1)
    with pytest.raises(SystemExit, match="0"):
        main(["compile", str(made.path), *OPTIONS, "--agent", "-o", str(made.folder)])
    return made


@pytest.fixture(scope="module")
def port(case):
    with running(build_firmware(case.folder)) as name:
        yield name


@pytest.fixture
def command(case, capsys):
    def invoke(name, port, *arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([name, str(case.path), *OPTIONS, "--port", port, *map(str, arguments)])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return invoke


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "_PATIENCE_SECONDS", 0.3)


def test_run_gives_the_oracles_outputs(case, port, command, tmp_path):
    samples = [case.builder.random_inputs()[0] for _ in range(2)]
    np.save(tmp_path / "x.npy", samples)
    command("run", port, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    expected = [tflite_micro(case.path.read_bytes(), [each])[0] for each in samples]
    assert np.array_equal(np.load(tmp_path / "y.npz")["output0"], expected)


def test_verify_says_that_a_board_ran_it_and_claims_no_more(port, command):
    result = json.loads(command("verify", port, "--count", 1, "--json"))
    assert (result["exact"], result["proof"], result["port"]) == (True, "board", port)
    assert (result["traced_inputs"], result["peak_stack_bytes"]) == (0, None)
    assert f"board at {port}" in command("verify", port, "--count", 0)


def test_each_layers_cycles_follow_its_instructions(case, port, command):
    """This board's counter advances by the same amount for every instruction."""
    timed, counted = json.loads(command("profile", port, "--json")), case.build.profile()
    for layer, expected in zip(timed["layers"], counted.layers, strict=True):
        assert layer["cycles"] / TICKS_AN_INSTRUCTION == pytest.approx(expected.instructions, 0.01)
    assert 0 < timed["cycles"] / TICKS_AN_INSTRUCTION - counted.instructions < 16
    assert timed["seconds"] == timed["cycles"] / 25e6
    assert timed["instructions"] is None
    assert "counted by the board" in command("profile", port)


def noisy(seed, harmed):
    draw = random.Random(seed)

    def harm(content):
        result = bytearray()
        for byte in content:
            if draw.random() < 0.004:
                harmed.append(seed)
                result += draw.choice(
                    [b"", bytes([byte ^ 1 << draw.randrange(8)]), b"\xc0", b"\xdb"]
                )
            else:
                result.append(byte)
        return bytes(result)

    return harm


def test_dropped_and_corrupted_bytes_change_no_result(case):
    harmed = []
    with (
        running(build_firmware(case.folder), noisy(0, harmed), noisy(1, harmed)) as port,
        case.build.open(port=port) as device,
    ):
        case.check(device, 10)
        assert "lost or damaged" in device.warnings[0]
    assert min(harmed.count(0), harmed.count(1)) > 5


def test_a_request_that_arrives_twice_is_carried_out_once(case):
    """A second run would read what the first left in its input."""
    with (
        running(build_firmware(case.folder), to_board=lambda content: content * 2) as port,
        case.build.open(port=port) as device,
    ):
        case.check(device, 2)


def test_a_reset_while_an_input_is_sent_is_survived_and_reported(case, command):
    with running(build_firmware(case.folder, "#define RESET_AT_BYTE 600\n")) as port:
        result = json.loads(command("verify", port, "--count", 1, "--json"))
    assert result["exact"]
    assert "reset once" in result["warnings"][0]


def test_resets_in_a_run_restore_state_until_they_persist_and_a_hang_is_told(tmp_path, monkeypatch):
    stored = StoredModel()
    add_svdf(stored.subgraph(), np.random.default_rng(0), "int8", (1, 16), 8, 1, 5)
    model = load(stored.tflite())
    build = nnkiln.compile(model, "cortex-m4", name="m")
    build.save(tmp_path, agent=True)
    strike = "void halfway(void);\n#define M_TRACE(step, ...) ((step) ? (void)0 : halfway())\n"
    samples = sequence(model, 5)
    outputs = micro_sequence(stored.tflite(), samples)
    with running(build_firmware(tmp_path, "", strike)) as port, build.open(port=port) as device:
        # The third run is cut short, and then takes three.
        for sample, expected in zip(samples, outputs, strict=True):
            assert np.array_equal(device.run(*sample)[0], expected[0])
        with pytest.raises(CheckError, match=r"(?s)reset 3 times in a row.*watchdog"):
            device.run(*samples[0])
        device.reset()
        device.run(*samples[0])
        monkeypatch.setattr(link, "_PATIENCE_SECONDS", 1)
        with pytest.raises(CheckError, match="did not finish"):
            device.run(*samples[0])


def test_firmware_from_another_model_or_with_other_options_is_refused(case, port, tmp_path):
    for other in (Case(tmp_path, seed=2).build, case.compile(iso_c=True)):
        with pytest.raises(InputError, match=r"another model.*\n.*holds m for cortex-m4"):
            other.verify(port=port)


def test_a_board_that_computes_wrongly_fails_verification(case, command):
    spoil = "#define M_TRACE(step, row, stored, bytes) (*(int8_t *)(stored) ^= 1)\n"
    with running(build_firmware(case.folder, "", spoil)) as port:
        assert "passes without --port" in command("verify", port, status=1)


@pytest.mark.parametrize(
    ("counter", "message"), [("7", "is not running"), ("~REGISTER(0x40028018)", "went backwards")]
)
def test_a_counter_that_is_stopped_or_counts_down_is_refused(case, command, counter, message):
    with running(build_firmware(case.folder, f"#define CYCLES ({counter})\n")) as port:
        assert message in command("profile", port, status=2)


def test_the_users_buffers_are_set_by_the_firmware_or_missed(case, tmp_path):
    build = case.compile(user_inputs=True, user_outputs=True)
    build.save(tmp_path, agent=True)
    with running(build_firmware(tmp_path)) as port, pytest.raises(CheckError, match="prepare"):
        build.open(port=port)
    with (
        running(build_firmware(tmp_path, "#define USER_BUFFERS\n")) as port,
        build.open(port=port) as device,
    ):
        case.check(device, 1)


def test_the_agent_is_silent_as_iso_c_and_as_cpp(case):
    strict = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror", "-O2", "-c"]
    for compiler in ([*ZIG, "cc", "-std=c99"], [need("g++"), "-x", "c++"]):
        subprocess.run([*compiler, *strict, "m_agent.c"], cwd=case.folder, check=True)


def test_a_silent_port_times_out_with_advice(command, impatient):
    with terminal() as (_, port):
        assert "m_agent_poll" in command("verify", port, status=2)


def test_a_port_that_gives_only_noise_points_to_the_baud_rate(case, command, monkeypatch):
    monkeypatch.setattr(link, "_PATIENCE_SECONDS", 2)
    with running(build_firmware(case.folder), to_host=lambda got: b"\xf8" * len(got)) as port:
        assert "--baud" in command("profile", port, status=2)


def test_a_busy_or_missing_port_is_named(command, tmp_path):
    with terminal() as (_, port), serial.Serial(port, exclusive=True):
        assert "It is busy" in command("verify", port, status=2)
    assert "no such port" in command("verify", str(tmp_path / "tty"), status=2)
    assert "cannot open the port" in command("verify", "", status=2)


def test_without_pyserial_the_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    assert "nnkiln[serial]" in command("verify", "COM5", status=2)


@pytest.mark.sweep
def test_layer_groups_run_and_are_timed_on_the_board(tmp_path):
    need(ARM_GCC)
    made = Case(tmp_path, seed=2)
    build = made.compile(groups=2, memories={"arena": "64K"})
    build.save(tmp_path, agent=True)
    with running(build_firmware(tmp_path)) as name:
        with build.open(port=name) as device:
            made.check(device, 2)
        assert all(layer.cycles for layer in build.profile(port=name).layers)
