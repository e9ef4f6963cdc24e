# SPDX-License-Identifier: GPL-2.0
"""An MR covers the bytes that it was registered for, however they are laid out."""

import errno
from pathlib import Path

from tests.support.firmware import names, traced
from tests.support.mana import PAGE
from tests.support.programs import program
from tests.support.verbs import Access

HUGE_PAGE = 2 << 20
IOVA = 0x7000_0000
# A message has 4,096 bytes, of which a command's own fields take 64.
PAGES_IN_ONE_COMMAND = (4096 - 64) // 8


def write_to_both_ends(guest, *regions):
    """Takes the backing, offset, length, iova and access of each MR. Returns the verdicts."""
    arguments = " ".join(str(value) for region in regions for value in region)
    binary = program(Path(__file__).with_name("mr_bounds.c"))
    return guest.run(f"{binary} {guest.gid_index()} {arguments}").stdout.splitlines()


def test_an_mr_may_need_more_than_one_command(bench, guest):
    # This iova is not aligned for any larger page size.
    sizes = [(PAGES_IN_ONE_COMMAND + more) * PAGE for more in (-1, 0, 1, 600)]
    with traced(bench) as commands:
        verdicts = write_to_both_ends(
            guest, *[("plain", 0, size, IOVA + PAGE, 0) for size in sizes]
        )
    assert verdicts == ["ok"] * 4
    assert names(commands).count("add_pages") == 3


def test_an_mr_may_start_anywhere_in_a_page_and_have_another_address(guest):
    regions = [
        ("plain", 1, 16, IOVA + 1, 0),
        ("plain", PAGE - 3, 2 * PAGE + 9, IOVA + PAGE - 3, 0),
        ("plain", 100, 3 * PAGE, 2**64 - 8 * PAGE + 100, 0),
        ("plain", 100, 3 * PAGE, 100, 0),
        ("dma-buf", PAGE + 100, 3 * PAGE, IOVA + 100, 0),
    ]
    assert write_to_both_ends(guest, *regions) == ["ok"] * len(regions)


def test_an_mr_in_huge_pages_has_its_data_at_the_right_offset(bench, guest):
    offset = 5 * PAGE + 24
    guest.run("echo 2 >/proc/sys/vm/nr_hugepages")
    with traced(bench) as commands:
        regions = [("huge", offset, HUGE_PAGE, IOVA + start, 0) for start in (offset, 24)]
        verdicts = write_to_both_ends(guest, *regions)
    guest.run("echo 0 >/proc/sys/vm/nr_hugepages")
    assert verdicts == ["ok"] * 2
    created = [command.request for command in commands if command.name == "create_dma_region"]
    assert any(PAGE << region["page_type"] >= HUGE_PAGE for region in created)


def test_relaxed_ordering_is_accepted(guest):
    region = ("plain", 0, PAGE, IOVA, int(Access.RELAXED_ORDERING))
    assert write_to_both_ends(guest, region) == ["ok"]


def test_a_zero_based_dma_buf_mr_is_honoured_or_refused(guest):
    (verdict,) = write_to_both_ends(guest, ("dma-buf", 0, PAGE, IOVA, int(Access.ZERO_BASED)))
    assert verdict in ("ok", f"refused {errno.EOPNOTSUPP}", f"refused {errno.EINVAL}")
