import pytest

from nnkiln import InputError
from nnkiln.support.sizes import parse_size


@pytest.mark.parametrize(
    "typed",
    [49152, "49152", "49,152", "49_152", "48K", "48k", "48KiB", "48 kB", "48KB", " 48 K ", "0xC000",
     "0Xc000", "49152B", "49152 bytes", "0.046875M"],
)  # fmt: skip
def test_sizes_are_read_as_people_type_them(typed):
    assert parse_size(typed, "it") == 48 * 1024


def test_a_final_b_is_a_digit_of_a_hexadecimal_size():
    assert parse_size("0x1B", "it") == 27


@pytest.mark.parametrize(
    "typed", ["", "K", "lots", "-4K", "0", 0, -1, "1.5", "1,5K", "48Q", "4 8K", "nan", "9" * 5000]
)
def test_nonsense_is_refused(typed):
    with pytest.raises(InputError, match="the budget"):
        parse_size(typed, "the budget")
