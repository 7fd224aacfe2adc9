"""What a running sandbox costs."""
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import plain
from measure import medians, output, report, resident_megabytes, sandbox_processes, shell

WORK = {
    "1,000 files": "mkdir w; for n in {1..1000}; do echo $n > w/$n; done; cat w/* > /dev/null; rm -r w",
    "git status, 20,000 files": "git -C tree --no-optional-locks status > /dev/null",
    "the same, after a host edit": "git -C tree --no-optional-locks status > /dev/null",
    "download of 100 MB": "curl -fsS -o /dev/null http://HOST:8000/large",
}


def execute(_assets: Path) -> None:
    def from_shell() -> float:
        return float(output("brig sh host -c 'TIMEFORMAT=%R; time for n in {1..20}; do /usr/bin/true; done' 2>&1")) / 20

    def ours() -> float:
        return medians([["brig", "-q", "exec", "host", "--", "/usr/bin/true"]], 20)[0]

    shell("brig run host project -d")
    taken, theirs = medians([ours, from_shell], 7)
    report("brig exec", taken, "a shell in the guest", theirs)


def files(assets: Path) -> None:
    # The guests' owner differs from the host's, which must not send git to read every file.
    shell("""truncate -s 100M large; git init -q project/tree; cd project/tree; git config core.checkStat minimal
        for n in {1..200}; do mkdir $n; (cd $n; for m in {1..100}; do echo $n $m > $m; done); done; sleep 1
        git add .; git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm files
        brig run host .. -d --host-port 8000""")
    with subprocess.Popen([sys.executable, "-m", "http.server", "-b", "127.0.0.1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            with plain.boot(assets) as (guest, _):
                guest.wait()
                for name, script in WORK.items():
                    ours = ["brig", "-q", "exec", "host", "--", "bash", "-ec", script.replace("HOST", "host.brig.internal")]
                    stock = functools.partial(guest.run, script.replace("HOST", "10.0.2.2"))
                    taken, theirs = medians([ours, stock], 5, lambda: shell("date > project/tree/1/1" * ("edit" in name)))
                    report(name, taken, "QEMU's user network" if "HOST" in script else "stock virtiofsd", theirs)
        finally:
            server.terminate()


def idle(_assets: Path) -> None:
    def busy_seconds() -> float:
        fields = [(process / "stat").read_text().rpartition(")")[2].split() for process in sandbox_processes()]
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")

    shell("brig run host project true; sleep 10")
    before = busy_seconds()
    time.sleep(20)
    print(f"an idle 1 GB sandbox: {resident_megabytes():.0f} MB, {(busy_seconds() - before) * 5:.1f}% of a core")


def agent(assets: Path) -> None:
    model = Path(__file__).parents[1] / "tests/stand-ins/mock_model.py"
    os.environ.update(ANTHROPIC_API_KEY="dummy", IS_SANDBOX="1", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1", BRIG_ALLOW_DENIED="1")
    os.environ.update(BRIG_FORWARD_ENV="ANTHROPIC_BASE_URL ANTHROPIC_API_KEY CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", BRIG_MEM="4096")
    os.environ["PATH"] += f":{assets}/agents/node_modules/.bin"
    task = ["-p", "go", "--dangerously-skip-permissions"]
    with subprocess.Popen([sys.executable, model, "8000", "echo >> called"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            shell("brig -q run claude project --image host --host-port 8000 -d")
            inside = ["env", "ANTHROPIC_BASE_URL=http://host.brig.internal:8000", "brig", "-q", "run", "claude", "--", *task]
            ours, theirs = medians([inside, ["env", "-C", "project", "ANTHROPIC_BASE_URL=http://127.0.0.1:8000", "claude", *task]], 5)
            assert Path("project/called").read_text() == "\n" * 10
            report("Claude Code, one tool call", ours, "the host", theirs)
        finally:
            server.terminate()


def scp(_assets: Path) -> None:
    shell("head -c 100M /dev/urandom > large; brig run host project -d; brig ssh-config > config; brig sh host -c 'cat > /opt/large' < large")
    for name, ours, theirs in [
        ("scp of 100 MB, in", "large host.brig:/opt/copy", "'cat > /opt/copy' < large"),
        ("scp of 100 MB, out", "host.brig:/opt/large copy", "'cat /opt/large' > copy"),
    ]:
        taken, piped = medians([["sh", "-c", f"scp -qF config {ours}"], ["sh", "-c", f"brig -q sh host -c {theirs}"]], 5)
        report(name, taken, "brig sh cat", piped)
