"""What it costs that the sandbox holds a command."""
import os
import pty
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import medians, report, sandbox_processes, shell

ECHO = "stty raw -echo; printf R; exec cat"


@contextmanager
def terminal(command: list[str]) -> Iterator[int]:
    ours, theirs = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            while b"R" not in os.read(ours, 65536):
                pass
            yield ours
        finally:
            process.kill()


def echo(_assets: Path) -> None:
    def key(to: int) -> None:
        os.write(to, b"x")
        while b"x" not in os.read(to, 65536):
            pass

    shell(f"brig -q run --background host project -- -c '{ECHO}'")
    with terminal(["brig", "-q", "attach", "host"]) as held, terminal(["brig", "-q", "sh", "host", "-c", ECHO]) as direct:
        # Keys come apart, as a person types them.
        ours, theirs = medians([lambda: key(held), lambda: key(direct)], 500, lambda: time.sleep(0.02))
    report("a key's echo, held", ours, "not held", theirs)


def flood(_assets: Path) -> None:
    shell("brig -q run --background host project -- -c 'stty -opost; yes $(seq -s x 200) | head -c 1000000000; touch done; read a'")
    start, largest = time.perf_counter(), 0
    while not Path("project/done").exists():
        largest = max(largest, Path(".brig/sandboxes/brig-host/runs/1.log").stat().st_size)
        time.sleep(0.05)
    holder = next(process for process in sandbox_processes() if b"__held" in (process / "cmdline").read_bytes())
    peak = int((holder / "status").read_text().split("VmHWM:")[1].split()[0])
    print(f"1 GB from a held command: {time.perf_counter() - start:.0f} s, {peak / 1000:.0f} MB of memory, {largest / 1e6:.0f} MB of disk")
