"""Pulling an image, against skopeo and umoci."""
import subprocess
from pathlib import Path

from measure import medians, peak_megabytes, report, shell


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
