"""Run a command, and write what it cost as JSON: `speed_stopwatch.py FILE COMMAND...`.

A small process of its own, since Linux counts a parent's peak memory as its child's too.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread


def watch(pid: int, kilobytes: list[int]) -> None:
    """On Linux, note the memory that is not mapped files, which the system can drop at will."""
    with suppress(OSError):
        while found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            kilobytes.append(int(found[1]))
            time.sleep(0.05)


def main() -> None:
    started, kilobytes = time.monotonic(), [0]
    process = subprocess.Popen(sys.argv[2:])
    Thread(target=watch, args=(process.pid, kilobytes), daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    cost = {
        "seconds": round(time.monotonic() - started, 2),
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "unmapped_mb": round(max(kilobytes) * 1024 / 1e6),
    }
    Path(sys.argv[1]).write_text(json.dumps(cost))
    sys.exit(bool(status))


if __name__ == "__main__":
    main()
