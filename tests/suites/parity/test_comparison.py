# SPDX-License-Identifier: GPL-2.0
"""The comparison detects differences. Each test corrupts a copy of a recording of the C driver."""

import copy

from . import intended, workloads
from .compare import Comparison
from .recording import Recording, Workload

EXACT = Workload("corrupted", lambda _: {}, fixed_pages=True)


def is_detected(original, corrupted):
    return any(not intended.reasons(one) for one in Comparison().of(EXACT, original, corrupted))


def one_of_each_command(runs):
    recordings = [runs.c[workload.name] for workload in workloads.ALL]
    commands = [command for recording in recordings for command in recording.commands]
    return {(one["name"], *one["request"]["fields"]): one for one in reversed(commands)}.values()


def with_each_byte_wrong(message):
    """Leaves the decoded fields alone, as if the model did not know them."""
    raw = bytes.fromhex(message["hex"])
    free = {
        place["offset"] + byte
        for place in message["ids"]
        if place["kind"] in ("activity", "address", "virtual_address")
        for byte in range(place["size"])
    }
    for offset in sorted(set(range(len(raw))) - free):
        wrong = raw[:offset] + bytes([raw[offset] ^ 1]) + raw[offset + 1 :]
        yield offset, message | {"hex": wrong.hex()}


def test_any_wrong_byte_of_any_command_is_noticed(runs):
    for command in one_of_each_command(runs):
        original = Recording({}, commands=[command])
        assert not is_detected(original, original)
        for offset, request in with_each_byte_wrong(command["request"]):
            corrupted = Recording({}, commands=[command | {"request": request}])
            assert is_detected(original, corrupted), (command["name"], offset)


def test_any_wrong_byte_of_a_wqe_is_noticed(runs):
    for side in ("sends", "receives"):
        entry = getattr(runs.c["datagrams"], side)[0]
        for offset, wqe in with_each_byte_wrong(entry["wqe"]):
            recordings = [Recording({}, **{side: [one]}) for one in (entry, entry | {"wqe": wqe})]
            assert is_detected(*recordings), (side, offset)


def test_a_wrong_field_is_named(runs):
    original = runs.c["RC over IPv4"]
    corrupted = copy.deepcopy(original)
    request = next(
        one["request"] for one in corrupted.commands if one["request"]["fields"].get("dscp") == 26
    )
    # The traffic class in place of the DSCP, which follows a hop limit of 33.
    request["fields"]["dscp"] = 0x68
    request["hex"] = request["hex"].replace("211a", "2168")
    (found,) = Comparison().of(EXACT, original, corrupted)
    assert (found.place, found.c, found.rust) == ("modify_qp.dscp", 26, 0x68)
    assert not intended.reasons(found)


def test_a_missing_command_and_a_change_of_order_are_noticed(runs):
    original = runs.c["RC over IPv4"]
    commands = original.commands
    for at in range(len(commands) - 1):
        for middle in ([commands[at + 1]], [commands[at + 1], commands[at]]):
            # Two commands of one kind can be equal but for the handles that they return.
            if len(middle) == 1 or commands[at]["name"] != commands[at + 1]["name"]:
                corrupted = Recording(
                    original.seen, [], commands[:at] + middle + commands[at + 2 :]
                )
                assert is_detected(original, corrupted), at


def test_another_errno_is_noticed(runs):
    seen = runs.c["refusals mana_0"].seen
    assert is_detected(Recording(seen), Recording(seen | {"map at an offset": "EPERM"}))


def test_the_offset_in_a_page_counts_unless_chance_made_the_page_larger():
    def region(page_type, offset):
        fields = {"version": 1, "device": 0, "length": 4 << 20, "page_type": page_type}
        request = {"hex": "", "ids": [], "fields": fields | {"offset": offset}}
        command = {"name": "create_dma_region", "request": request, "status": 0, "reply": None}
        return Recording({}, commands=[command])

    assert is_detected(region(9, 5), region(9, 5 + 4096))
    assert is_detected(region(0, 5), region(9, 5))
    assert not is_detected(region(10, 5), region(10, 5 + (2 << 20)))
