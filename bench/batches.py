"""What a batch costs beside the same runs by hand, and what following many Jobs costs."""
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from measure import medians, output, report, shell

CHECKOUT = Path(__file__).resolve().parents[1]
SCRIPT = "cat file > copy"


def write_batch(name: str, count: int, **keys: str) -> None:
    tasks = [{"name": f"t{number}", "args": ["-c", SCRIPT]} for number in range(count)]
    Path("batch.json").write_text(json.dumps({"apiVersion": "brig.sh/v1alpha1", "name": name, **keys, "tasks": tasks}))


def batch(_assets: Path) -> None:
    def reset() -> None:
        shell("brig -q batch rm many --force 2>&1 || true; brig rm --all -y --purge")

    write_batch("many", 20, agent="host")
    shell("brig -q run --snapshot host@warm project -c true")
    by_hand = f"seq 20 | xargs -P 2 -I N sh -ec \"brig -q run --snapshot host@N project -c '{SCRIPT}'; brig -q stop host@N\""
    ours, theirs = medians([lambda: shell("cd project; brig -q batch run ../batch.json --jobs 2"), lambda: shell(by_hand)], 3, reset)
    report("a batch of 20, two at a time", ours, "xargs -P", theirs)


def jobs(assets: Path) -> None:
    """The node has no KVM, so each Job's pod waits, and says why."""
    programs, top = assets / "kubectl/bin", Path("cluster").resolve()
    with ExitStack() as stack:
        def start(*words: str | Path) -> subprocess.Popen[str]:
            process = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
            stack.callback(process.kill)
            return process

        def wait_for(process: subprocess.Popen[str], text: str, count: int = 1) -> None:
            assert process.stdout
            said = []
            while count:
                said.append(process.stdout.readline())
                assert said[-1], f"{process.args!r} has ended: {''.join(said[-20:])}"
                count -= text in said[-1]

        def requests() -> int:
            log = top / "audit.log"
            return log.read_text().count("\n") if log.exists() else 0

        os.environ.update(PYTHONPATH=f"{CHECKOUT}/tests/cluster", KUBECONFIG=f"{top}/user.json", BRIG_KUBE_IMAGE="brig", REGISTRY_LOG_LEVEL="error")
        wait_for(start(sys.executable, "-B", CHECKOUT / "tests/cluster/control_plane.py", programs, top, CHECKOUT / "docs/batches.md"), "6443")
        wait_for(start(sys.executable, "-B", CHECKOUT / "tests/stand-ins/kubelet.py", programs, top), "0")
        os.environ["PATH"] = f"{top}:{os.environ['PATH']}"
        Path("registry.yml").write_text("version: 0.1\nstorage: {filesystem: {rootdirectory: registry}}\nhttp: {addr: '127.0.0.1:5001'}\n")
        start("docker-registry", "serve", "registry.yml")
        shell(f"skopeo copy -q --retry-times 5 --dest-tls-verify=false oci:{assets}/debian:base docker://localhost:5001/guest:1")
        for count in (100, 1000):
            write_batch(f"of-{count}", count, agent="ubuntu", image="localhost:5001/guest:1")
            before, began = requests(), time.perf_counter()
            client = start("env", "-C", "project", "brig", "batch", "run", "../batch.json", "--kube-context", "test")
            wait_for(client, "cannot be scheduled", count)
            taken, made = time.perf_counter() - began, requests() - before
            time.sleep(30)
            peak = int(Path(f"/proc/{client.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
            children = output(f"ps -o rss= --ppid {client.pid}").split()
            print(f"{count} Jobs: {taken:.0f} s, {made} requests, and {requests() - before - made} in 30 s of watching; "
                  f"{peak:.0f} MB, and {sum(map(int, children)) / 1000:.0f} MB in {len(children)} kubectl", flush=True)
            shell(f"brig batch rm of-{count}")
