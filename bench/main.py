"""Usage: main.py ASSETS [PART...]. `make bench` runs it."""
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import medians, peak_megabytes, report, shell


def commands(_assets: Path) -> None:
    lines = [["brig", "version"], ["brig", "ls"], ["brig", "plan", "claude"]]
    git, *ours = medians([["git", "--version"], *lines], runs=200)
    for line, taken in zip(lines, ours):
        report(" ".join(line), taken, "git --version", git)


def pull(assets: Path) -> None:
    Path("registry.yml").write_text("version: 0.1\nstorage: {filesystem: {rootdirectory: registry}}\nhttp: {addr: 'localhost:5000'}\n")
    with subprocess.Popen(["docker-registry", "serve", "registry.yml"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as registry:
        try:
            shell(f"cp -r {assets}/debian made; umoci tag --image made:base 1")
            # Nine more copies of Debian, each under a directory of its own.
            shell(f"""umoci tag --image made:1 10; mkdir root; tar -xf {assets}/debian.tar -C root --no-same-owner --exclude ./dev
                for n in {{2..10}}; do tar -cf copy.tar --transform "s,^root,copy$n," root; umoci raw add-layer --image made:10 copy.tar; done""")
            for tag, runs in [("1", 5), ("10", 1)]:
                compare_pulls(tag, runs)
        finally:
            registry.terminate()


def compare_pulls(tag: str, runs: int) -> None:
    def clear() -> None:
        shell("if [ -d bundle ]; then chmod -R u+rwX bundle; fi; rm -rf .cache .local bundle copied; sync")

    image = f"localhost:5000/debian:{tag}"
    shell(f"skopeo copy -q --dest-tls-verify=false oci:made:{tag} docker://{image}")
    brig = ["brig", "-q", "image", "pull", image]
    peers = f"skopeo copy -q --src-tls-verify=false docker://{image} oci:copied:x && umoci unpack --rootless --image copied:x bundle 2>/dev/null"
    ours, theirs = medians([brig, ["sh", "-c", peers]], runs, clear)
    clear()
    report(f"pull Debian x {tag}", ours, "skopeo and umoci", theirs, f", {peak_megabytes(brig):.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in [commands, pull]}
    with tempfile.TemporaryDirectory(prefix="brig-bench-") as scratch:
        os.chdir(scratch)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path, DBUS_SESSION_BUS_ADDRESS=f"unix:path={scratch}/bus")
        for name in sys.argv[2:] or parts:
            parts[name](Path(sys.argv[1]))
