"""What the shared files cost, against the guest's own disk."""
import os
import re
import subprocess
import sys
from pathlib import Path

from measure import medians, output, report, shell

STEPS = {"unpack": "tar -xf /opt/npm.tar", "read": "find npm -type f -exec cat {} + > /dev/null", "delete": "rm -r npm"}


def inside(reference: str, script: str) -> list[str]:
    return ["brig", "-q", "exec", reference, "--", "bash", "-ec", script]


def tree(assets: Path) -> None:
    """Unpacks, reads and deletes npm's own tree."""
    shell(f"tar -cf npm.tar -C {assets}/node/lib/node_modules npm; mkdir project/own")
    for label, flags in [("plain", "--guest-dir own"), ("review", "--review"), ("snapshot", "--snapshot"), ("open", "--protect none")]:
        shell(f"BRIG_LOG=debug brig -q run {flags} host@{label} project -c 'cat > /opt/npm.tar' < npm.tar 2> /dev/null")
    work = "; ".join(STEPS.values())
    places = [("plain", "/opt"), ("plain", "."), ("plain", "own"), ("review", "."), ("snapshot", "."), ("open", ".")]
    disk, project, own, review, snapshot, unprotected = medians([inside(f"host@{label}", f"cd {place}; {work}") for label, place in places], 3)
    report("npm's tree in the project", project, "the guest's disk", disk)
    report("npm's tree in the project", project, "--protect none", unprotected)
    report("npm's tree in a --guest-dir", own, "the guest's disk", disk)
    report("npm's tree under --review", review, "the plain project", project)
    report("npm's tree under --snapshot", snapshot, "the plain project", project)
    for name, script in STEPS.items():
        # The file server logs its counts as the next command starts.
        for each in [script, "true"]:
            subprocess.run(inside("host@plain", each), check=True)
        print(f"requests to {name} it:", re.findall("file requests: (.*)", output("brig logs --supervisor host@plain"))[-1])


def fsync(_assets: Path) -> None:
    """Opens a file beside an `fsync` of 1 GB, which the host has just written. The slowest of them counts."""
    script = """import os, subprocess, sys, time
syncing = subprocess.Popen(sys.argv[1:]); times = [0.0]
while syncing.poll() is None:
    began = time.perf_counter(); os.close(os.open("file", 0)); times.append(time.perf_counter() - began); time.sleep(0.01)
print(max(times), sum(times) + 0.01 * len(times))"""
    shell("brig run host project -d; head -c 1G /dev/zero > project/large")
    line = ["brig", "-q", "exec", "host", "--", "python3", "-c", script, "sync", "large"]
    slowest, whole = map(float, subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.split())
    report("the slowest open beside an fsync", slowest, "that fsync", whole)


def agent(assets: Path) -> None:
    """Claude Code's one tool call, with nothing in the guest's cache."""
    model = Path(__file__).parents[1] / "tests/stand-ins/mock_model.py"
    os.environ.update(ANTHROPIC_API_KEY="dummy", IS_SANDBOX="1", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1", BRIG_ALLOW_DENIED="1")
    os.environ.update(BRIG_FORWARD_ENV="ANTHROPIC_API_KEY CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", BRIG_MEM="4096")
    os.environ["PATH"] += f":{assets}/agents/node_modules/.bin"
    task = "-p go --dangerously-skip-permissions"
    with subprocess.Popen([sys.executable, model, "8000", "echo >> called"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            shell("brig -q run claude project --image host --host-port 8000 -d; brig -q sh claude cp -L /opt/brig/bin/claude /opt/claude")
            jobs = [inside("claude", f"ANTHROPIC_BASE_URL=http://host.brig.internal:8000 {program} {task}") for program in ["claude", "/opt/claude"]]
            jobs.append(["sh", "-c", f"cd project; ANTHROPIC_BASE_URL=http://127.0.0.1:8000 claude {task}"])
            ours, copied, theirs = medians(jobs, 3, lambda: shell("brig -q sh claude -c 'sync; echo 3 > /proc/sys/vm/drop_caches'"))
            assert Path("project/called").read_text() == "\n" * 9
            report("Claude Code, one tool call", ours, "a copy on the guest's disk", copied)
            report("Claude Code, one tool call", ours, "the host", theirs)
        finally:
            server.terminate()
