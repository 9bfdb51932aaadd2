"""Segment a road photograph with TI's JSegNet, over two layer groups, with TIDL's classes."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from nnkiln.runtime import Configuration, DeviceType, ExecutionObjectPipeline, Executor

COLOURS = {
    "background": (0, 0, 0),
    "road": (0, 255, 0),
    "pedestrian": (255, 0, 0),
    "road sign": (255, 255, 0),
    "vehicle": (0, 0, 255),
}


def segment(configuration, photograph):
    """Give the class of each pixel."""
    with (
        Executor(DeviceType.DSP, {0}, configuration, 1) as front,
        Executor(DeviceType.DSP, {1}, configuration, 2) as back,
    ):
        pipeline = ExecutionObjectPipeline([front.at(0), back.at(0)])
        # TIDL's input is planar: all of blue, then green, then red.
        pipeline.inputs[0][0] = np.asarray(photograph).transpose(2, 0, 1)[::-1]
        pipeline.process_frame_start_async()
        pipeline.process_frame_wait()
        return pipeline.outputs[0][0, 0].copy()


def main(config, picture, result):
    configuration = Configuration(groups=2)
    configuration.read_from_file(config)
    size = configuration.width, configuration.height
    photograph = Image.open(picture).convert("RGB").resize(size, Image.Resampling.BOX)
    classes = segment(configuration, photograph)
    for number, name in enumerate(COLOURS):
        print(f"{name}: {np.mean(classes == number):.0%}")
    mask = Image.fromarray(np.array([*COLOURS.values()], np.uint8).take(classes, 0, mode="clip"))
    with Path(result).open("xb") as file:
        Image.blend(photograph, mask, 0.4).save(file, "PNG")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: python segment.py CONFIGURATION PHOTOGRAPH RESULT.png")
    main(*sys.argv[1:])
