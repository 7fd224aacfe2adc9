"""What review, undo, checkpoints and forks cost, and that they survive being killed."""
import os
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from measure import medians, output, peak_megabytes, report, shell
from running import WORK
from soak import SEED, kill_during, rounds

CHANGED = 500
EDIT = f"for n in {{1..{CHANGED // 100}}}; do for m in {{1..100}}; do echo $1 >> $n/$m; done; done"


def make_project(name: str, files: int) -> None:
    """A packed repository, with uncommitted edits in some of its files."""
    for directory in range(1, files // 100 + 1):
        Path(f"{name}/{directory}").mkdir(parents=True)
        for number in range(1, 101):
            Path(f"{name}/{directory}/{number}").write_text(f"{directory} {number}\n" * 40)
    shell(f"""cd {name}; git init -q; sleep 1; git add .
        git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm files; git gc -q; set host; {EDIT}; sync""")


def timed(line: str, before: str = "", after: str = "") -> Callable[[], float]:
    def job() -> float:
        shell(before)
        taken = medians([["bash", "-ec", line]], 1)[0]
        shell(after)
        return taken

    return job


def versions(_assets: Path) -> None:
    make_project("large", 50_000)
    make_project("small", 1_000)
    flags = ["", "--review", "--snapshot"]
    starts = [f"brig -q run {flag} host@{number} large cat 1/1" for number, flag in enumerate(flags)]
    shell(starts[0] + "; brig rm host@0")
    for what, after in [("first start", "rm"), ("start", "stop")]:
        plain, *others = medians([timed(line, after=f"brig {after} host@{number}") for number, line in enumerate(starts)], 7)
        for flag, taken in zip(flags[1:], others):
            report(f"{what}, {flag}", taken, "a plain one", plain)
    shell("brig rm --all -y --purge")

    for flag in ["", "--snapshot"]:
        for name in ["large", "small"]:
            shell(f"cd {name}; brig -q run {flag} host@. -c '{EDIT}' sh guest")
        verbs = {
            "diff": ("brig diff .", ""),
            "undo": ("brig -q undo . -y", "" if flag else "brig -q undo . -y"),
            "checkpoint create": ("brig checkpoint create . one", "brig checkpoint rm . one"),
            "fork": ("brig -q fork . copy", "brig discard host@copy; brig rm --purge host@copy"),
        }
        for verb, (line, after) in verbs.items():
            before = "brig discard ." if flag and verb == "undo" else ""
            large, small = medians([timed(*(f"cd {name}; {part}" for part in [line, before, after])) for name in ["large", "small"]], 5)
            report(f"{verb}{flag and ', '}{flag}", large, "with 1,000 files", small, f"; {large / plain:.2f} x a start")
        shell("brig rm --all -y --purge")


def undo(_assets: Path) -> None:
    shell("brig run --history off host project -d; cd project; brig -q run -d --no-host-tools --no-host-config --no-same-path host@.")
    lines = [["env", "-C", "project", "brig", "-q", "exec", reference, "--", "bash", "-ec", WORK["1,000 files"]] for reference in ["host@.", "host"]]
    ours, plain = medians(lines, 7)
    report("1,000 files, keeping undo", ours, "without", plain)


def history(_assets: Path) -> None:
    """The guest renames or deletes a directory of many files, with a history and with none."""
    for files in [20_000, 200_000]:
        name = f"of-{files}"
        make_project(f"{name}/tree", files)
        shell(f"cd {name}; rm -rf tree/.git; git init -q; brig -q run -d host@.; brig -q run -d --history off host@off .")
        os.chdir(name)
        moves = [["brig", "-q", "exec", reference, "--", "bash", "-ec", "mv tree moved; mv moved tree"] for reference in [".", "host@off"]]
        ours, plain = medians(moves, 15)
        report(f"mv of {files:,} files", ours, "with no history", plain)
        shell("brig -q sh . mv tree moved")
        after_step(f"mv of {files:,}")
        plain = timed("brig -q sh host@off rm -r copy", before="cp -a tree copy; sync")()
        ours = timed("brig -q sh . rm -r tree", before="sync")()
        report(f"rm -r of {files:,} files", ours, "with no history", plain)
        after_step(f"rm -r of {files:,}")
        os.chdir("..")
        shell(f"brig rm --all -y --purge; rm -r {name}")


def after_step(what: str) -> None:
    shell("brig stop .")
    for verb, line in [("next start", "run -d host@."), ("diff", "diff ."), ("undo", "undo . -y")]:
        start = time.perf_counter()
        peak = peak_megabytes(["brig", "-q", *line.split()])
        print(f"{f'{verb} after {what}':36} {(time.perf_counter() - start) * 1000:9.1f} ms {peak:6.0f} MB", flush=True)
    shell("test -f tree/1/1")


def killed_verbs(_assets: Path) -> None:
    """Whenever one of these is killed, running it again leaves what running it once does."""
    chance, failures, number = random.Random(SEED), 0, 0
    edit = "for n in {21..80}; do echo guest >> $n; done; rm -f {1..20}; mkdir 1; echo | tee 1/new ~/home > /opt/root"
    shell(f"""cd project; for n in {{1..60}}; do seq 9 > $n; done; cp -a . ../fixed
        brig -q run -d host@.; brig checkpoint create . first; brig -q sh . -c '{edit}'; brig stop .; sed -i 1ihost 30 40
        cd ../fixed; brig -q run --snapshot host@. -c '{edit}'; brig stop .; sed -i 1ihost 30 40; echo > later""")
    reference = output("brig ls -q | grep project").strip()
    fixed = output("brig ls -q | grep fixed").strip()
    lines = [
        ("", f"undo {reference} -y"), ("", f"checkpoint create {reference} second"), ("", f"checkpoint restore {reference} first -y"),
        ("", f"checkpoint rm {reference} first"), ("", f"fork {reference} copy"), ("", f"fork {fixed} copy"), ("", f"sync {fixed}"),
        (f"brig apply {fixed} -y", f"undo {fixed} -y"), (f"brig discard {fixed}", f"undo {fixed} -y"),
    ]
    shell("mkdir kept; cp -a project fixed .brig kept")

    def state() -> str:
        return output("""grep -r '' project fixed .brig/homes | sort
            for ref in $(brig ls -q); do brig -q diff $ref; brig checkpoint ls $ref | cut -d' ' -f1; done""")

    def reset(ready: str) -> None:
        # A project is known by its directory, so that stays.
        shell(f"find project fixed .brig -mindepth 1 -delete; cp -a kept/. .; {ready}")

    expected = []
    for ready, line in lines:
        reset(ready)
        start = time.monotonic()
        shell(f"brig -q {line}")
        expected.append((time.monotonic() - start, state()))
    for number in rounds(300):
        (ready, line), (span, wanted) = chance.choice(list(zip(lines, expected)))
        reset(ready)
        kill_during(["brig", *line.split()], span * chance.random(), lambda _: None)
        is_done = subprocess.run(["bash", "-ec", "! ls .brig/{sandboxes/*/restoring,projects/*/steps/*/*/unfinished} 2>&- | grep -q ."]).returncode == 0
        ran = None if is_done and state() == wanted else subprocess.run(["brig", *line.split()], capture_output=True, text=True)
        # A restore that was killed after its first checkpoint makes another.
        if ran and ran.returncode != 0 or state().replace("before-restore-2\n", "") != wanted:
            failures += 1
            print(f"kill {number}, during {line}: {ran and ran.stderr}", flush=True)
    print(f"{failures} failures in {number} kills of undo, sync, checkpoint and fork", flush=True)
    assert not failures
