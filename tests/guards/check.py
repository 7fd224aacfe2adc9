"""Usage: check.py [--places | WORD...]. Removes each guard in a copy of the checkout, and expects its test to fail."""
import os
import queue
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

CHECKOUT = Path(__file__).resolve().parents[2]
# Each worker has a build directory, of several gigabytes.
MAX_WORKERS = 2


class Guard(TypedDict):
    name: str
    file: str
    guard: str
    without: str
    test: str


def is_in_place(guard: Guard) -> bool:
    """The code is where the table says, and the docs name the test."""
    return (CHECKOUT / guard["file"]).read_text().count(guard["guard"]) == 1 and f"`{guard['test']}`" in (CHECKOUT / "docs/security.md").read_text()


def target_of(test: str) -> list[str]:
    """Cargo's options for the one binary that has this test, since building all of them takes most of a guard's time."""
    source = next(path for top in ["tests", "crates", "src"] for path in (CHECKOUT / top).rglob("*.rs") if f"fn {test}(" in path.read_text())
    package = next(directory for directory in source.parents if (directory / "Cargo.toml").exists())
    if package == CHECKOUT:
        return ["--test", "brig"] if source.is_relative_to(CHECKOUT / "tests") else ["--bins"]
    # With `brig` chosen too, the dependencies keep their features, and are not built again.
    return ["-p", "brig", "-p", tomllib.loads((package / "Cargo.toml").read_text())["package"]["name"], "--lib"]


def is_missed(guard: Guard, work: Path) -> bool:
    """A copy that does not build proves nothing, so the test itself must have run and failed."""
    path = work / "copy" / guard["file"]
    whole = path.read_text()
    path.write_text(whole.replace(guard["guard"], guard["without"]))
    try:
        line = ["cargo", "test", "--locked", *target_of(guard["test"]), "--", guard["test"]]
        variables = os.environ | {"CARGO_TARGET_DIR": str(work / "built"), "BRIG_TEST_FAIL_FAST": "1"}
        ran = subprocess.run(line, cwd=work / "copy", env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    finally:
        path.write_text(whole)
    if f"{guard['test']} ... FAILED" not in ran.stdout:
        print(ran.stdout[-1500:])
        return False
    return True


def main(words: list[str]) -> int:
    guards: list[Guard] = tomllib.loads((CHECKOUT / "tests/guards/guards.toml").read_text())["guards"]
    moved = [guard["name"] for guard in guards if not is_in_place(guard)]
    if moved or words == ["--places"]:
        print(*(f"tests/guards/guards.toml is out of date: {name}\n" for name in moved), sep="", end="")
        return len(moved)
    # Each worker has a copy and a build directory of its own, so that nothing built without a guard is ever used again.
    idle: queue.SimpleQueue[Path] = queue.SimpleQueue()
    workers = min(os.cpu_count() or 1, MAX_WORKERS)
    target = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve()
    for number in range(workers):
        work = target / "guards" / str(number)
        if not (work / "built").exists():
            shutil.copytree(target / "debug", work / "built/debug", symlinks=True, ignore=shutil.ignore_patterns("incremental", "*brig*"))
        shutil.rmtree(work / "copy", ignore_errors=True)
        shutil.copytree(CHECKOUT, work / "copy", ignore=shutil.ignore_patterns(".git", "target", "fuzz"), copy_function=shutil.copy)
        idle.put(work)

    def check(guard: Guard) -> bool:
        work = idle.get()
        try:
            missed = is_missed(guard, work)
        finally:
            idle.put(work)
        print("fails" if missed else "DOES NOT FAIL", "without:", guard["name"], flush=True)
        return missed

    chosen = [guard for guard in guards if not words or any(word in guard["name"] for word in words)]
    # In this order, one build has the least to do again after the last.
    chosen.sort(key=lambda guard: (target_of(guard["test"]), guard["file"]))
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(check, chosen)).count(False)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
