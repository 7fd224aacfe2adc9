"""Kills and long use. Each part stops at its count, or after SOAK_MINUTES."""
import contextlib
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import output, resident_megabytes, sandbox_processes, shell

SECONDS = float(os.environ.get("SOAK_MINUTES", "60")) * 60
SEED = int(os.environ.get("SOAK_SEED", "1"))
EXEC = ["brig", "-q", "exec", "host", "--"]


def rounds(count: int) -> Iterator[int]:
    deadline = time.monotonic() + SECONDS
    return (number for number in range(1, count + 1) if time.monotonic() < deadline)


def files() -> set[str]:
    return set(output("find .brig ! -name '*.log*' ! -type s ! -name traffic.json").split())


def is_listed_truly() -> bool:
    """A killed process's fellows take a moment to follow it."""
    for _ in range(300):
        # A supervisor, a file server, a gateway, a proxy and QEMU.
        if 5 * output("brig ls").count("running") == len(sandbox_processes()):
            return True
        time.sleep(0.1)
    return False


def kill_during(line: list[str], delay: float, choose: Callable[[list[Path | None]], Path | None]) -> None:
    """The victim is the command, or any process of a sandbox."""
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
        time.sleep(delay)
        victim = choose([None, *sandbox_processes()])
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(victim.name), signal.SIGKILL) if victim else client.kill()
        client.wait(120)


def kills(_assets: Path) -> None:
    """Each round's command is killed into, and the next must find what the last round synced."""
    os.environ["BRIG_PROXY_SECRETS"] = "1"
    chance, failures, number = random.Random(SEED), 0, 0
    busy = ["sh", "-c", "seq 99999 | tee /opt/busy > busy"]
    # How to get ready, the command, and about how long it takes.
    stages = [
        ("", [*EXEC, *busy], 0.5),
        ("brig stop host", [*EXEC, *busy], 1.5),
        ("", ["brig", "stop", "host"], 0.2),
        ("brig rm host", ["brig", "run", "host", "project", "-d"], 1.2),
        ("", ["brig", "rm", "host"], 0.3),
    ]
    shell("brig run host -d; brig rm host; brig run host project -c 'echo 0 > /opt/synced'; brig stop host")
    before = files()
    shell("brig run host -d")
    for number in rounds(1000):
        ready, line, span = chance.choices(stages, [3, 3, 2, 1, 1])[0]
        shell(ready)
        kill_during(line, span * chance.random() ** 2, chance.choice)
        is_true = is_listed_truly()
        script = f"cat /opt/synced; echo {number} > /opt/synced; sync"
        ran = subprocess.run(["brig", "-q", "run", "host", "project", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
        was_removed = "rm" in [*ready.split(), *line]
        if not is_true or ran.returncode != 0 or ran.stdout != f"{number - 1}\n" and not was_removed:
            failures += 1
            print(f"kill {number}, during {line[:3]}: ls was {is_true}; {ran.stdout!r} {ran.stderr}", flush=True)
    shell("brig stop host; sleep 1")
    left = sorted(files() - before)
    print(f"{failures} failures in {number} kills; left: {len(sandbox_processes())} processes, files {left}", flush=True)
    assert not failures and not left and not sandbox_processes()


def applies(_assets: Path) -> None:
    """Whenever `apply` is killed, each file is whole, and the next one finishes the work."""
    chance, failures, number = random.Random(SEED), 0, 0
    shell("cd project; for n in {1..60}; do echo old > $n; done")
    shell("brig run host project --review -c 'for n in {21..80}; do echo new > $n; done; rm {1..20} file'; brig stop host")
    review = ".brig/sandboxes/brig-host/review"
    shell(f"cp -a project project.kept; cp -a {review} review.kept")
    line, start = ["brig", "apply", "host", "-y"], time.monotonic()
    shell(" ".join(line))
    span, applied = time.monotonic() - start, output("cd project; grep -r . | sort")
    for number in rounds(200):
        shell(f"rm -r project {review}; cp -a project.kept project; cp -a review.kept {review}")
        kill_during(line, span * chance.random(), lambda _: None)
        is_whole = all(path.read_text() in ["old\n", "new\n"] for path in Path("project").glob("[0-9]*"))
        ran = subprocess.run(line, capture_output=True, text=True)
        if not is_whole or ran.returncode != 0 or output("cd project; grep -r . | sort") != applied or Path("project/.brig-apply").exists():
            failures += 1
            print(f"apply {number}: whole was {is_whole}; {ran.stderr}", flush=True)
    print(f"{failures} failures in {number} kills of apply", flush=True)
    assert not failures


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
            print("after 100 commands:", held(), flush=True)
    print(f"{failures} failures in {number} commands:", held(), flush=True)
    assert not failures
