import re

import pytest

from nnkiln.support.errors import InputError
from nnkiln.targets import all_targets
from nnkiln.targets.boards import all_boards, find_board
from tests.test_docs import page

BOARD = """\
version = 1
target = "cortex-m4"

[memory.flash]
kind = "flash"
address = 0x08000000
size = "1M"

[memory.sram]
kind = "ram"
address = 0x20000000
size = "128K"

[memory.ccm]
kind = "ram"
address = 0x10000000
size = 65536
speed = "fast"
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    return find_board(str(tmp_path / "mine.toml"))


def test_memories_come_fastest_first_and_the_first_of_each_kind_holds_the_firmware(tmp_path):
    board = read(tmp_path, BOARD)
    sizes = [(bank.name, bank.size) for bank in board.banks]
    assert sizes == [("ccm", 65536), ("flash", 1048576), ("sram", 131072)]
    assert (board.home("code").name, board.home("data").name) == ("flash", "sram")


def test_a_file_as_windows_saves_it_is_the_same_board(tmp_path):
    assert read(tmp_path, BOARD.replace("\n", "\r\n"), "utf-8-sig") == read(tmp_path, BOARD)
    with pytest.raises(InputError, match="not UTF-8"):
        read(tmp_path, BOARD, "utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speed", "sped", "memory.ccm.sped is not a known key\n  Did you mean speed"),
        ("target", "core", "core is not a known key"),
        ("version = 1", "version = 2\nnew = 0", "version is 2"),
        ("version = 1", 'version = "1"', "version must be a whole number"),
        ("version = 1", "", "version is missing"),
        ("0x10000000", "0x2001f000", "memory.ccm.address overlaps memory.sram"),
        ("0x10000000", "0x1fff8000", "memory.sram.address overlaps memory.ccm"),
        ("0x10000000", '"0x10000000"', "memory.ccm.address must be a number"),
        ("0x10000000", "-4", "memory.ccm.address -0x4 is not"),
        ("0x10000000", "0xffff8000", "memory.ccm.size takes it past"),
        ('"128K"', '"128 apples"', "'128 apples' as a size for memory.sram.size"),
        ('"128K"', "128K", "line 12"),
        ("65536", "0", "memory.ccm.size must be at least one byte"),
        ("65536", "-1", "as a size for memory.ccm.size"),
        ("65536", "true", "memory.ccm.size must be a size"),
        ("65536", '4096\nreserved = "8K"', "memory.ccm.reserved is 8,192"),
        ('"fast"', '"quick"', "memory.ccm.speed cannot be 'quick'"),
        ('speed = "fast"', 'region = "RAM) }"', "memory.ccm.region must be one plain name"),
        ('speed = "fast"', 'reach = "cpu"', "memory.ccm.reach must be a list"),
        ('"1M"', '"1M"\nholds = ["arena"]', "memory.flash.holds cannot have"),
        ('kind = "flash"', 'kind = "ram"', "nowhere for code"),
        ("memory.ccm", "memory.input0", "the memory name 'input0' is taken"),
        ("memory.ccm", 'memory."a b"', "not a C identifier"),
        ("[memory.ccm]", "[[memory.ccm]]", "memory.ccm must be a table"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(tmp_path, BOARD.replace(old, new))
    assert "mine.toml" in caught.value.summary


def test_a_board_that_is_not_there_is_named(tmp_path):
    assert find_board(" NUCLEO_L4R5ZI ").name == "nucleo-l4r5zi"
    with pytest.raises(InputError, match="Did you mean nrf52840-dk"):
        find_board("nrf52840")
    with pytest.raises(InputError, match="cannot read"):
        find_board(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="too large"):
        read(tmp_path, BOARD + "#" * 100_000)


def test_every_shipped_board_has_a_target_and_is_in_the_manual(tmp_path):
    manual = page("boards.md")
    targets = {target.name for target in all_targets()}
    assert not [b.name for b in all_boards() if b.target not in targets or b.name not in manual]
    assert read(tmp_path, re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]).banks


def test_timing_keys_are_optional_and_sizes_take_units(tmp_path):
    assert read(tmp_path, BOARD).timing is None
    timing = read(tmp_path, f'{BOARD}[timing]\nwait_states = 3\ncode_cache = "2K"\n').timing
    assert (timing.wait_states, timing.code_cache, timing.data_cache) == (3, 2048, 0)


@pytest.mark.parametrize(
    ("keys", "culprit"),
    [
        ("wait_states = -1", "wait_states"),
        ("wait_states = 2.5", "wait_states"),
        ("read_bytes = 8", "wait_states"),
        ("wait_states = 2\nread_bytes = 12", "read_bytes"),
        ("wait_states = 2\nread_bytes = 0", "read_bytes"),
        ("wait_states = 2\nread_bytes = 16\nline_bytes = 8", "line_bytes"),
        ("wait_states = 2\nread_bytes = 16\ndata_cache = 20", "data_cache"),
        ("wait_states = 2\ncode_cache = -4", "code_cache"),
        ("wait_states = 2\nshared_cache = true", "shared_cache"),
        ('wait_states = 2\nprefetch = "yes"', "prefetch"),
        ("waitstates = 2", "waitstates"),
    ],
)
def test_a_nonsensical_timing_key_names_itself(tmp_path, keys, culprit):
    with pytest.raises(InputError, match=rf"timing\.{culprit}"):
        read(tmp_path, f"{BOARD}[timing]\n{keys}\n")
