"""Times commands in turn, so that a busy moment costs each of them alike."""
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Job = Sequence[str] | Callable[[], float | None]


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def output(script: str) -> str:
    return subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout


def medians(jobs: Sequence[Job], runs: int, before: Callable[[], None] = lambda: None) -> list[float]:
    """A job is a command, or a function, which may return its own time."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(runs):
        for job, taken in zip(jobs, times):
            before()
            start, own = time.perf_counter(), None
            if callable(job):
                own = job()
            else:
                subprocess.run(job, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            taken.append(own or time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def sandbox_processes() -> list[Path]:
    """Those in the benchmark's own UTS namespace."""
    def is_ours(process: Path) -> bool:
        try:
            is_part = (process / "cmdline").read_bytes().startswith(b"brig\0__") or "qemu" in (process / "comm").read_text()
            return is_part and (process / "ns/uts").readlink() == Path("/proc/self/ns/uts").readlink()
        except OSError:
            return False

    return list(filter(is_ours, Path("/proc").glob("[0-9]*")))


def resident_megabytes() -> float:
    """PSS, with the guests' memory counted whole: pages that no process has touched are in no PSS."""
    total = 0
    for process in sandbox_processes():
        sizes = dict(line.split()[:2] for line in (process / "smaps_rollup").read_text().splitlines()[1:])
        total += (int(sizes["Pss:"]) - int(sizes["Pss_Shmem:"])) * 1024
        if "qemu" in (process / "comm").read_text():
            total += max(held.stat().st_blocks * 512 for held in process.glob("fd/*") if "memfd:" in str(held.readlink()))
    return total / 1e6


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
        time.sleep(0.001)
    assert process.returncode == 0
    return sum(peaks.values()) / 1000


def report(name: str, ours: float, peer: str, theirs: float, more: str = "") -> None:
    print(f"{name:36} {ours * 1000:9.1f} ms {ours / theirs:6.3f} x {peer} ({theirs * 1000:.1f} ms){more}", flush=True)
