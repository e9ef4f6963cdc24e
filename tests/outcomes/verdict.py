# SPDX-License-Identifier: GPL-2.0
"""Says in a few words how a test failed."""

import re

_LONGEST = 90

# The gravest first. Each template is filled from its pattern.
_SYMPTOMS = (
    (r"BUG: KASAN: (\S+) in (\w+)", r"KASAN: \1 in `\2`"),
    (r"(?s)(?:Oops:|kernel BUG at).*?RIP: \w+:(\w+)", r"crashes in `\1`"),
    (r"BUG: kernel NULL pointer|Kernel panic", "crashes"),
    (r"WARNING: (possible .*?|inconsistent lock state)(?: detected)?$", r"lockdep: \1"),
    (r"WARNING: .*? at (?:\S+ )?(\w+)[.\w]*\+0x", r"WARN in `\1`"),
    (r"^(?:E +)?(BUG: .*)", r"`\1`"),
    (r"time-out after", "hangs"),
    (r"violation: (?:nic ?\d+: )?(.*)", r"model violation: \1"),
    (r"left behind: \{(.*)\}", r"leaves behind \1"),
)


def verdict(report: str, message: str) -> str:
    """`report` has all the evidence, and `message` is the exception's."""
    for pattern, template in _SYMPTOMS:
        if found := re.search(pattern, report, re.MULTILINE):
            return _cell(found.expand(template))
    first_line = message.partition("\n")[0].replace("`", "'")
    return f"fails: `{_cell(first_line)}`"


def _cell(text: str) -> str:
    # A path is that of one machine.
    text = re.sub(r"(?<![\w/])/(?:[\w.-]+/)+", "", text).replace("|", "/")
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
