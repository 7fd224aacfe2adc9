"""Usage: check.py [--places | WORD...]. Removes each guard in a copy of the checkout, and expects its test to fail."""
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import TypedDict

CHECKOUT = Path(__file__).resolve().parents[2]


class Guard(TypedDict):
    name: str
    file: str
    guard: str
    without: str
    test: str


def is_in_place(guard: Guard) -> bool:
    """The code is where the table says, and the docs name the test."""
    return (CHECKOUT / guard["file"]).read_text().count(guard["guard"]) == 1 and f"`{guard['test']}`" in (CHECKOUT / "docs/security.md").read_text()


def is_missed(guard: Guard, copy: Path) -> bool:
    """A copy that does not build proves nothing, so the test itself must have run and failed."""
    path = copy / guard["file"]
    whole = path.read_text()
    path.write_text(whole.replace(guard["guard"], guard["without"]))
    try:
        line = ["cargo", "test", "--workspace", "--locked", "--", guard["test"]]
        ran = subprocess.run(line, cwd=copy, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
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
    # A build directory of its own, so that nothing built without a guard is ever used again.
    work, unguarded = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve() / "guards", 0
    copy, os.environ["CARGO_TARGET_DIR"] = work / "copy", str(work / "built")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".git", "target", "fuzz"), copy_function=shutil.copy)
    for guard in guards:
        if not words or any(word in guard["name"] for word in words):
            missed = is_missed(guard, copy)
            unguarded += not missed
            print("fails" if missed else "DOES NOT FAIL", "without:", guard["name"], flush=True)
    return unguarded


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
