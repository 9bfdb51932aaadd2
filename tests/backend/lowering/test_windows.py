from tests.support.builder import Builder
from tests.support.compiled import assert_compiled_agrees


def test_taps_that_only_read_padding_are_dropped():
    b = Builder()
    x = b.input((1, 3, 2, 4))
    # Over n pixels, a centred window reaches n - 1 to either side; half as far with dilation.
    layers = {
        b.depthwise(x, 7): (5, 3),
        b.conv(x, 3, 7, dilation=2): (3, 1),
        b.conv(x, 3, (5, 4), stride=3): (3, 2),
    }
    build = assert_compiled_agrees(b, *layers, target="host")
    taps = {task.step.node.name: task.step.op.weights.shape[1:3] for task in build.program.tasks}
    assert taps == {layer.name: shape for layer, shape in layers.items()}
