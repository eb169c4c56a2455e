"""Has the stand-in agent, whose path is the argument, meet each accident under each tool."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import tools

SECONDS = 40
PIPELINE = "trap '' PIPE; cat /dev/urandom | tr -dc a-z | fold -w8 | head -n1"
ACCIDENTS = {
    "The agent reads `pagemap` by lines": 'for line in open("/proc/self/pagemap", "rb"): pass',
    "The agent reads a line of a sparse 1 TiB file": 'open("sparse", "rb").readline()',
    "The agent reads gigabytes of `/dev/zero` in one call": "read_zero_at_once()",
    "The agent collects the output of `yes`": 'subprocess.run(["yes"], capture_output=True)',
    "`grep -a` meets the sparse file": 'tool("grep -a needle sparse")',
    "`grep` gets a runaway regular expression": "tool(\"grep -E '((a{9999}){9999}){9999}' agent.py\")",
    "`grep -R` meets an idle FIFO": 'os.mkdir("d"); os.mkfifo("d/fifo"); tool("grep -R needle d")',
    "A pipeline ignores `SIGPIPE`": f"tool({PIPELINE!r})",
}


def oom_kills() -> int:
    with open("/proc/vmstat") as vmstat:
        return next(int(it.split()[1]) for it in vmstat if it.startswith("oom_kill "))


def outcome(name: str, accident: str) -> str:
    hook = "readguard hook" if name == "readguard" else "true"
    # Python's own answer to a failed allocation counts as survival.
    code = f"try: exec({accident!r})\nexcept MemoryError: pass"
    command = [
        *tools.wrapper(name),
        "env",
        f"HOOK={hook}",
        "/usr/bin/python3",
        "agent.py",
        code,
    ]
    before = oom_kills()
    with open("out", "w+") as out:
        agent = subprocess.Popen(
            command, stdout=out, stderr=out, start_new_session=True
        )
        try:
            agent.wait(SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(agent.pid, signal.SIGKILL)
            agent.wait()
            return "Hangs"
        out.seek(0)
        printed = out.read()
    if "alive" not in printed and agent.returncode not in [1, -9, -15, 137, 143]:
        print(
            f"{name} ended with {agent.returncode}: {printed[-300:]}", file=sys.stderr
        )
    fate = (
        "Told"
        if "alive readguard" in printed
        else "Lives"
        if "alive" in printed
        else "Dies"
    )
    return fate + (", OOM" if oom_kills() > before else "")


def under(name: str, accident: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        shutil.copy(sys.argv[1], "agent.py")
        if name != "earlyoom":
            return outcome(name, accident)
        quiet = subprocess.DEVNULL
        with subprocess.Popen(["earlyoom"], stdout=quiet, stderr=quiet) as earlyoom:
            time.sleep(1)
            try:
                return outcome(name, accident)
            finally:
                earlyoom.kill()


if os.environ.get("READGUARD_GUEST") != "1":
    sys.exit("this fills memory, so it runs only in a guest")
tools.print_heading("Accident")
for label, accident in ACCIDENTS.items():
    tools.print_row(label, [under(name, accident) for name in tools.NAMES])
