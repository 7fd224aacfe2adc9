"""Kills and long use. Each part stops at its count, or after SOAK_MINUTES."""
import contextlib
import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import output, resident_megabytes, sandbox_processes, shell

SECONDS = float(os.environ.get("SOAK_MINUTES", "40")) * 60
SEED = int(os.environ.get("SOAK_SEED", "1"))
EXEC = ["brig", "-q", "exec", "host", "--"]


def rounds(count: int) -> Iterator[int]:
    deadline = time.monotonic() + SECONDS
    return (number for number in range(1, count + 1) if time.monotonic() < deadline)


def files() -> set[str]:
    return set(output("find .brig ! -name '*.log*' ! -type s ! -name traffic.json").split())


def is_listed_truly() -> bool:
    """A killed process's fellows take a moment to follow it."""
    for _ in range(100):
        if ("running" in output("brig ls")) == bool(sandbox_processes()):
            return True
        time.sleep(0.1)
    return False


def kills(_assets: Path) -> None:
    chance, failures, number = random.Random(SEED), 0, 0
    shell("brig run host project -c 'echo 0 > /opt/synced'; brig stop host")
    before = files()
    for number in rounds(1000):
        line = chance.choice([[*EXEC, "sh", "-c", "seq 99999 | tee /opt/busy > busy"], ["brig", "stop", "host"]])
        if chance.random() < 0.3:
            shell("brig stop host")
        with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
            time.sleep(chance.random() ** 2)
            victim = chance.choice([None, *sandbox_processes()])
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(victim.name), signal.SIGKILL) if victim else client.kill()
            client.wait(60)
        is_true = is_listed_truly()
        script = f"cat /opt/synced; echo {number} > /opt/synced; sync"
        ran = subprocess.run([*EXEC, "sh", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
        if not is_true or ran.stdout != f"{number - 1}\n":
            failures += 1
            print(f"kill {number}, during {line[:3]}: ls was {is_true}; {ran.stdout!r} {ran.stderr}", flush=True)
    shell("brig stop host; sleep 1")
    print(f"{failures} failures in {number} kills; left: {len(sandbox_processes())} processes, files {sorted(files() - before)}")


def commands_in_one(_assets: Path) -> None:
    def held() -> str:
        counts = [sum(len(os.listdir(process / kind)) for process in sandbox_processes()) for kind in ["fd", "task"]]
        return f"{counts[0]} descriptors, {counts[1]} threads, {resident_megabytes():.0f} MB"

    failures, number = 0, 0
    shell("brig run host project -d")
    for number in rounds(5000):
        ran = subprocess.run([*EXEC, "tee", f"file{number % 10}"], input=b"text", capture_output=True, timeout=300)
        failures += ran.stdout != b"text"
        if number == 100:
            print("after 100 commands:", held())
    print(f"{failures} failures in {number} commands:", held())
