"""What the operating system tells of the processor and its memory."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def processor_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if found := re.search(r"(?m)^model name\s*:(.+)", Path("/proc/cpuinfo").read_text()):
            return " ".join(re.sub(r"\((R|TM)\)", "", found[1]).split())
    return platform.machine() or "CPU"


def free_host_memory() -> int:
    # macOS has no simple figure for what is free, so take half of all there is.
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            free = int(found[1]) * 1024
    # A container sees the host's memory, and is killed at its own limit. Its file cache can be given up.
    with suppress(OSError, ValueError):
        if used := re.search(r"(?m)^anon (\d+)", (_CGROUP / "memory.stat").read_text()):
            free = min(free, max(0, int((_CGROUP / "memory.max").read_text()) - int(used[1])))
    return free
