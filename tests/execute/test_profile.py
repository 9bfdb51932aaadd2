import pytest

import nnkiln
from tests.execute.toolchains.installed import ARM_GCC, need
from tests.support.builder import Builder


@pytest.fixture
def model(tmp_path):
    b = Builder(seed=2)
    x = b.conv(b.conv(b.input((1, 12, 12, 8)), 16, 3), 4, 1)
    b.dense(b.reshape(x, (1, -1)), 10)
    (tmp_path / "net.tflite").write_bytes(b.tflite())
    return nnkiln.load(tmp_path / "net.tflite")


@pytest.mark.parametrize("cc", [None, ARM_GCC])
def test_each_layer_is_charged_for_its_own_work_and_weights(model, cc):
    build = nnkiln.compile(model, "cortex-m4", cc=cc and need(cc))
    profile = build.profile()
    weights = [16 * 9 * 8, 4 * 16, 0, 10 * 576]
    macs = [144 * weights[0], 144 * weights[1], 0, weights[3]]
    for layer, count, size in zip(profile.layers, macs, weights, strict=True):
        # SMLAD does two MACs, which no kernel can beat.
        assert count / 2 <= layer.instructions <= count * 4
        assert layer.estimated_cycles >= layer.instructions
        assert size <= layer.flash_bytes <= 4 * size + 4000  # Winograd's weights are 3.6 times.
    charged = sum(layer.instructions for layer in profile.layers)
    assert charged < profile.instructions < charged * 1.02
    charged = sum(layer.flash_bytes for layer in profile.layers)
    assert charged < profile.flash_bytes < charged + 1500
    assert profile.flash_measured
    assert profile.arena_bytes < profile.ram_bytes <= build.report()["ram_bytes"]


def test_a_native_target_claims_no_figure_that_it_cannot_measure(model):
    profile = nnkiln.compile(model, "host").profile()
    assert (profile.instructions, profile.layers[0].instructions) == (None, None)
    assert not profile.flash_measured
    assert not profile.stack_measured
    assert profile.seconds > 0
