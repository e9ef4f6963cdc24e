# SPDX-License-Identifier: GPL-2.0
"""QEMU runs no stale translated code on the debug kernel, which would make any test flaky."""

from harness import build

# Adds `step` to a sum many times, so that its code fills many pages, and checks the sum.
SOURCE = """
int main(void)
{{
	long sum = 0;

	__asm__ volatile(".rept 20000; addq ${step}, %0; .endr" : "+r"(sum));
	return sum != 20000 * {step};
}}
"""


def test_a_program_runs_correctly_in_pages_that_held_another_program(bench, guest):
    programs = []
    for step in (1, 2):
        source = bench.shared / f"sum{step}.c"
        source.write_text(SOURCE.format(step=step))
        programs.append(str(build.program(source)))
    guest.run(f"""set -e
        for round in 1 2 3 4 5; do
            for program in {" ".join(programs)}; do
                $program
                dd if=$program iflag=nocache count=0 status=none
            done
        done
    """)
