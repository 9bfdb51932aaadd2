import tracemalloc

import numpy as np
import pytest

from nnkiln import InputError
from nnkiln.apps.samples import Preprocessing, read_samples
from nnkiln.ir import Quantization, Tensor

IMAGE = Tensor("image", (1, 2, 3), np.dtype(np.int8), Quantization((0.5,), (-3,)))
OTHER = Tensor("other", (1, 2, 3), np.dtype(np.int8))
VALUES = np.arange(24, dtype=np.int8)


@pytest.mark.parametrize(
    ("shape", "count", "result_shape"),
    [((1, 2, 3), 1, (1, 5)), ((2, 3), 1, (5,)), ((4, 1, 2, 3), 4, (4, 1, 5)),
     ((1, 1, 2, 3), 1, (1, 1, 5)), ((4, 2, 3), 4, (4, 5))],
)  # fmt: skip
def test_results_take_the_form_that_the_samples_had(tmp_path, shape, count, result_shape):
    np.save(tmp_path / "x.npy", VALUES[: 6 * count].reshape(shape))
    given = read_samples(tmp_path / "x.npy", [IMAGE])
    assert np.array_equal(list(given), VALUES[: 6 * count].reshape(count, 1, 1, 2, 3))
    assert given.arrange([np.zeros((1, 5))] * count).shape == result_shape


def test_labels_beside_the_features_are_ignored(tmp_path):
    np.savez(tmp_path / "set.npz", labels=np.arange(4), features=VALUES.reshape(4, 2, 3))
    assert np.array_equal(np.ravel(list(read_samples(tmp_path / "set.npz", [IMAGE]))), VALUES)


@pytest.mark.parametrize("keys", [("input0", "input1"), ("image", "other")])
def test_several_inputs_are_matched_by_name(tmp_path, keys):
    first, second = VALUES[:12].reshape(2, 1, 2, 3)
    np.savez(tmp_path / "x.npz", **{keys[1]: second, keys[0]: first})
    assert np.array_equal(list(read_samples(tmp_path / "x.npz", [IMAGE, OTHER])), [(first, second)])


def test_arrays_that_could_be_either_input_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", a=VALUES[:6].reshape(2, 3), b=VALUES[:6].reshape(2, 3))
    with pytest.raises(InputError, match="input0, input1"):
        read_samples(tmp_path / "x.npz", [IMAGE, OTHER])


def test_a_folder_is_read_in_order_without_its_other_files(tmp_path):
    np.savez(tmp_path / "b.npz", x=VALUES[6:].reshape(3, 2, 3))
    np.save(tmp_path / "a.npy", VALUES[:6].reshape(2, 3))
    (tmp_path / "labels.txt").write_text("cat")
    (tmp_path / "._a.npy").write_text("what macOS adds to an archive")
    assert np.array_equal(np.ravel(list(read_samples(tmp_path, [IMAGE]))), VALUES)


def test_width_byte_order_and_layout_do_not_change_the_values(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(VALUES[:6].reshape(2, 3).astype(">i8")))
    ((sample,),) = list(read_samples(tmp_path / "x.npy", [IMAGE]))
    assert sample.tobytes() == bytes(range(6))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 2), np.int8), r"shape \(3, 2\)"),
        (np.zeros((2, 3), np.float32), r"round\(x / 0.5\) -3"),
        (np.zeros((2, 3), np.uint8), "holds uint8"),
        (np.full((2, 3), 200), "do not fit in int8"),
        (np.zeros((0, 2, 3), np.int8), "no samples"),
        (np.full((2, 3), None), "Python objects"),
    ],
)
def test_an_unsuitable_array_is_refused_with_the_reason(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InputError, match=message):
        list(read_samples(tmp_path / "x.npy", [IMAGE]))


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_a_file_cut_short_anywhere_is_refused(tmp_path, save):
    path = tmp_path / "x"
    with path.open("wb") as file:
        save(file, VALUES.reshape(4, 2, 3))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            list(read_samples(path, [IMAGE]))


def test_real_values_are_quantized_once_they_are_normalized(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 3, 5], [-1, 1000, 2]]))
    ((sample,),) = read_samples(tmp_path / "x.npy", [IMAGE], Preprocessing.parse(1, "2"))
    assert sample.tolist() == [[[-3, -1, 1], [-5, 127, -2]]]


def test_raw_files_hold_whole_samples_of_the_input_s_type(tmp_path):
    (tmp_path / "x.bin").write_bytes(VALUES.tobytes())
    assert np.array_equal(np.ravel(list(read_samples(tmp_path / "x.bin", [IMAGE]))), VALUES)
    (tmp_path / "x.bin").write_bytes(VALUES[:-1].tobytes())
    with pytest.raises(InputError, match=r"sample 3 of .*x.bin is cut short"):
        read_samples(tmp_path / "x.bin", [IMAGE])


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.bin"])
def test_memory_holds_a_few_samples_however_many_the_file_has(tmp_path, name):
    tensor, ones = Tensor("x", (1, 8192), np.dtype(np.float32)), np.ones((400, 8192), np.float32)
    np.save(tmp_path / "x.npy", ones)
    np.savez_compressed(tmp_path / "x.npz", ones)
    ones.tofile(tmp_path / "x.bin")
    tracemalloc.start()
    total = sum(int(x.sum()) for (x,) in read_samples(tmp_path / name, [tensor]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == ones.size
    assert peak < 20 * tensor.nbytes
