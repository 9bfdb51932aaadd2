"""The optional packages, and what to say when one is missing."""

from typing import NamedTuple

from nnkiln.support.errors import InputError


class Extra(NamedTuple):
    package: str
    use: str


EXTRAS = {
    "npu": Extra("ethos-u-vela", "an Ethos-U"),
    "opencl": Extra("pyopencl", "an OpenCL device"),
    "serial": Extra("pyserial", "--port"),
    "tf": Extra("tensorboard", "a frozen TensorFlow graph"),
    "video": Extra("opencv-python-headless", "video or a camera"),
}


def install_command(extra: str) -> str:
    """Double quotes suit every shell, and an installed nnkiln is not fetched again."""
    return f'pip install "nnkiln[{extra}]"'


def missing(extra: str) -> InputError:
    package, use = EXTRAS[extra]
    return InputError(
        f"{use} needs {package}, which is not installed",
        f"Install it with: {install_command(extra)}",
    )
