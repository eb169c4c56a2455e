"""Times the same jobs under each tool. The working directory has the benchmark's `tree`."""

import os
import resource
import shutil
import statistics
import subprocess

import tools

ROUNDS = 31
JOBS = {
    "`rg` over 10,000 files": "rg --threads=2 --count needle tree twin",
    "Ten runs of `cc -O2 -c`": "for n in 0 1 2 3 4 5 6 7 8 9; do cc -O2 -c unit.c; done",
}


def cpu_ms(name: str, script: str) -> float:
    """With that of the tool's own processes. earlyoom wraps nothing, and so is not started."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = {**os.environ, "TMPDIR": os.getcwd(), "READGUARD_LOG": "error"}
    command = [*tools.wrapper(name), "sh", "-ec", script]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def measure(script: str) -> list[list[float]]:
    """For each tool, its cost in each round. The tools take turns."""
    rounds = [[cpu_ms(name, script) for name in tools.NAMES] for _ in range(ROUNDS)]
    return [list(it) for it in zip(*rounds)]


shutil.copytree("tree", "twin", ignore=shutil.ignore_patterns(".git"))
tools.print_heading("CPU time")
starts = [statistics.median(it) for it in measure(":")]
for label, job in JOBS.items():
    net = [[it - start for it in costs] for costs, start in zip(measure(job), starts)]
    ratios = [
        statistics.median(it / bare for it, bare in zip(costs, net[0])) for costs in net
    ]
    tools.print_row(
        label,
        [f"{statistics.median(net[0]):.0f} ms", *(f"{it:.2f}×" for it in ratios[1:])],
    )
tools.print_row(
    "Start-up", ["", *(f"{max(it - starts[0], 0):.0f} ms" for it in starts[1:])]
)
