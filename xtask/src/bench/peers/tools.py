"""How each tool is put around a command. Run as a script, this is the launcher for nono."""

import os
import sys

NAMES = ["No guard", "readguard", "earlyoom", "sandlock", "nono", "bubblewrap"]


def available_mib() -> int:
    with open("/proc/meminfo") as meminfo:
        line = next(it for it in meminfo if it.startswith("MemAvailable:"))
    return int(line.split()[1]) >> 10


def wrapper(name: str) -> list[str]:
    """Each sandbox may read everything, and write to the working directory and to devices."""
    here = os.getcwd()
    return {
        "readguard": [
            "readguard",
            "exec",
            "--engine",
            "watch",
            "--events",
            "/dev/null",
            "--",
        ],
        "sandlock": [
            *["sandlock", "run", "-r", "/", "-w", here, "-w", "/dev"],
            *["--max-memory", f"{available_mib() * 9 // 10}M", "--"],
        ],
        "nono": [sys.executable, "-B", __file__],
        "bubblewrap": [
            *["bwrap", "--ro-bind", "/", "/", "--bind", here, here],
            *["--dev", "/dev", "--proc", "/proc", "--"],
        ],
    }.get(name, [])


def print_row(first: str, cells: list[str]) -> None:
    print("|", " | ".join([first, *cells]), "|", flush=True)


def print_heading(first: str) -> None:
    print()
    print_row(first, NAMES)
    print("|---" * (len(NAMES) + 1) + "|")


if __name__ == "__main__":
    import nono_py

    capabilities = nono_py.CapabilitySet()
    capabilities.allow_path("/", nono_py.AccessMode.READ)
    for path in [os.getcwd(), "/dev"]:
        capabilities.allow_path(path, nono_py.AccessMode.READ_WRITE)
    nono_py.apply(capabilities)
    os.execvp(sys.argv[1], sys.argv[1:])
