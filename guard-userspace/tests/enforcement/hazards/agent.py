"""A stand-in agent. It does what its argument says, and prints what the hook then tells it."""

import json
import mmap
import os
import subprocess
import sys
import time


def hook():
    answer = subprocess.run(
        os.environ["HOOK"].split(),
        input='{"hook_event_name": "PostToolUse"}',
        stdout=subprocess.PIPE,
        text=True,
    ).stdout
    return answer and json.loads(answer)["hookSpecificOutput"]["additionalContext"]


def tool(line):
    print("status", subprocess.run(line, shell=True).returncode)


def read_zero_at_once():
    no_reserve, most_per_call = 0x4000, 1 << 31
    buffer = mmap.mmap(-1, 1 << 35, flags=mmap.MAP_PRIVATE | no_reserve)
    with (
        buffer,
        open("/dev/zero", "rb", buffering=0) as zero,
        memoryview(buffer) as view,
    ):
        # From sleep straight into the kernel, where no CPU timer fires.
        time.sleep(0.3)
        for start in range(0, len(view), most_per_call):
            with view[start:] as rest:
                zero.readinto(rest)


with open("sparse", "wb") as file:
    file.truncate(1 << 40)
hook()
try:
    exec(sys.argv[1])
except OSError as error:
    print("caught", error.strerror)
print("alive", hook())
