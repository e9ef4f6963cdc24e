# SPDX-License-Identifier: GPL-2.0
"""The commands of docs/install.md. The tests run these, so that the page stays true."""

import re

from harness.settings import CHECKOUT


def _section(heading: str) -> str:
    text = (CHECKOUT / "docs/install.md").read_text()
    (section,) = re.findall(rf"^#+ {re.escape(heading)}\n((?:(?!#+ ).*\n)*)", text, re.MULTILINE)
    return str(section)


def commands(heading: str) -> list[str]:
    """Returns the lines of the code blocks under a heading."""
    blocks = re.findall(r"^```\n(.*?)^```$", _section(heading), re.MULTILINE | re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()


def table(heading: str) -> list[list[str]]:
    """Returns the cells of each row of the table under a heading, without its header."""
    rows = re.findall(r"^\| (.*) \|$", _section(heading), re.MULTILINE)[1:]
    return [[cell.replace(r"\|", "|") for cell in row.split(" | ")] for row in rows]


def code(cell: str) -> str:
    """Returns the first piece of code in a cell."""
    return cell.split("`")[1]


def roll_back(way: str) -> str:
    """Returns the command that undoes a way to install."""
    (command,) = (code(command) for row, command in table("Roll back") if row == way)
    return command


def as_root(command: str) -> str:
    """Returns a command for a root shell. The test systems have no sudo."""
    return re.sub(r"\bsudo ", "", command)
