"""Times commands in turn, so that a busy moment costs each of them alike."""
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def medians(commands: Sequence[Sequence[str]], runs: int, before: Callable[[], None] = lambda: None) -> list[float]:
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(runs):
        for command, taken in zip(commands, times):
            before()
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def peak_megabytes(command: Sequence[str]) -> float:
    """The sum of the high-water marks of a process and its children."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    peaks: dict[str, int] = {}
    while waiter.is_alive():
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for pid in [str(process.pid), *children]:
                peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        except (OSError, IndexError):
            pass
        time.sleep(0.01)
    assert process.returncode == 0
    return sum(peaks.values()) / 1000


def report(name: str, ours: float, peer: str, theirs: float, more: str = "") -> None:
    print(f"{name:28} {ours * 1000:9.1f} ms {ours / theirs:6.2f} x {peer} ({theirs * 1000:.1f} ms){more}", flush=True)
