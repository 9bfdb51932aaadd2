"""A QEMU board that runs the agent, behind a serial port on which bytes may come to harm."""

import os
import select
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.execute.toolchains.installed import ARM_GCC, need, toolchain

tty = pytest.importorskip("tty")

TICKS_AN_INSTRUCTION = 128 / 40
_QEMU = (
    "-M mps2-an386 -display none -monitor none -serial stdio -nic none -icount shift=7,sleep=off"
)
_LAYOUT = "-Wl,-e,start,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000"
_STRICT = "-std=c99 -Wall -Wextra -Werror"


def build_firmware(folder, defines="", model_defines=""):
    """Link a folder that `compile --name m --agent` wrote."""
    files = {path.name: path.read_text() for path in Path(folder).glob("*.[ch]")}
    files["m.c"] = model_defines + files["m.c"]
    files["main.c"] = defines + Path(__file__).with_name("agent_firmware.c").read_text()
    gcc = toolchain("cortex-m4", ARM_GCC, cflags=_STRICT)
    image = Path(folder, "firmware.elf")
    link = [*gcc.command, *gcc.flags, "-nostartfiles", _LAYOUT, *gcc.compile(files), "-o", image]
    subprocess.run(link, check=True)
    return image


@contextmanager
def terminal():
    """Give the far end of a serial port, and the port's name."""
    far, near = os.openpty()
    tty.setraw(near)
    try:
        yield far, os.ttyname(near)
    finally:
        os.close(near)
        os.close(far)


@contextmanager
def running(image, to_board=bytes, to_host=bytes):
    """Give the port's name. Each direction's bytes pass through its function."""
    command = [need("qemu-system-arm"), *_QEMU.split(), "-kernel", image]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with terminal() as (far, port), subprocess.Popen(command, **pipes) as qemu:
        board_in, board_out = qemu.stdin.fileno(), qemu.stdout.fileno()
        done = threading.Event()

        def relay():
            while not done.is_set():
                ready = select.select([far, board_out], [], [], 0.05)[0]
                if far in ready:
                    os.write(board_in, to_board(os.read(far, 4096)))
                if board_out in ready:
                    os.write(far, to_host(os.read(board_out, 4096)))

        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield port
        finally:
            done.set()
            thread.join()
            qemu.kill()
