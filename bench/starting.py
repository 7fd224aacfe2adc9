"""How long brig and its sandboxes take to start."""
import os
import subprocess
import time
from pathlib import Path

import plain
from measure import medians, output, report, resident_megabytes, shell

QUICKSAND = """
import asyncio, sys
from quicksand import Accelerator, Mount, Sandbox
async def main():
    mounts = [Mount("project", "/mnt/project")]
    async with Sandbox(image="alpine", memory="1G", cpus=2, mounts=mounts, accel=Accelerator(sys.argv[1]), boot_timeout=300) as sandbox:
        assert "text" in (await sandbox.execute("cat /mnt/project/file")).stdout
asyncio.run(main())
"""


def read(reference: str) -> list[str]:
    return ["brig", "-q", "exec", reference, "--", "cat", "file"]


def commands(_assets: Path) -> None:
    lines = [["brig", "version"], ["brig", "ls"], ["brig", "plan", "claude"]]
    for suffix in ["", ", 100 sandboxes"]:
        git, *ours = medians([["git", "--version"], *lines], runs=200)
        for line, taken in zip(lines, ours):
            report(" ".join(line) + suffix, taken, "git --version", git)
        shell("for n in {1..100}; do brig run host@$n project -d; brig stop host@$n; done" if not suffix else "")


def start(assets: Path) -> None:
    def baseline() -> float:
        with plain.boot(assets) as (_, taken):
            return taken

    def clear() -> None:
        shell("brig stop host; brig stop host@debian; brig rm host@new &> /dev/null || true")

    shell(f"brig run host project -d; brig -q run host@debian project -d --image oci:{assets}/debian:base")
    new = ["brig", "-q", "run", "host@new", "project", "--image", f"oci:{assets}/debian:base", "-c", "cat file"]
    again = ["brig", "-q", "run", "host@debian", "-c", "cat file"]
    theirs, on_host, on_image, stopped, made = medians([baseline, read("host"), read("host@debian"), again, new], 7, clear)
    report("start, host image", on_host, "plain QEMU", theirs)
    report("start, Debian image", on_image, "plain QEMU", theirs)
    report("new sandbox, with a login shell", made, "a stopped one", stopped)
    print("a second sandbox's disk:", output("du -smc .brig/*/brig-host-new | tail -n 1 | cut -f1").strip(), "MB")


def setup(assets: Path) -> None:
    """A second checkout, whose three cached steps have written 500 MB and 3,000 files, against a plain new sandbox."""
    Path("project/Brigfile").write_text(f"""
        apiVersion: brig.sh/v1alpha1
        profiles: {{shell: {{from: builtin:host}}}}
        targets:
          dev:
            profile: shell
            overrides: {{image: "oci:{assets}/debian:base"}}
            args: [-c, cat file deps/3000]
            guestDirs: [deps]
            setup:
              - run: yes | head -c 400M > /opt/large
              - run: yes | head -c 100M > deps/large
              - {{run: "for n in $(seq 3000); do echo > deps/$n; done", inputs: [file]}}""")
    shell("cp -r project second")

    def run(checkout: str) -> list[str]:
        target = ["--target", "dev", "-f", f"{checkout}/Brigfile"]
        return ["brig", "-q", "run", *target, "--approve", output(f"brig plan {' '.join(target)}").split()[-1]]

    subprocess.run(run("project"), check=True, stdout=subprocess.DEVNULL)
    new = ["brig", "-q", "run", "host@new", "second", "--image", f"oci:{assets}/debian:base", "-c", "cat file"]
    theirs, ours = medians([new, run("second")], 7, lambda: shell("brig rm --all -y --purge"))
    report("new sandbox from a cached set-up", ours, "a plain new one", theirs)


def project(assets: Path) -> None:
    """A project session, with four toolchains and some settings, against a plain sandbox of the same agent."""
    shell(f"""mkdir -p .nvm/versions/node .local/{{bin,share/uv/python}} sdk .claude/{{commands,skills}}
        cp -r {assets}/node .nvm/versions/node/v22; cp -r {assets}/python .local/share/uv/python/cpython; cp -r {assets}/go/go sdk
        cp {assets}/uv/bin/uv .local/bin; install -D /bin/true .cargo/bin/cargo; install -D /bin/true bin/claude
        for n in {{1..50}}; do seq 500 | tee .claude/CLAUDE.md .claude/commands/$n.md > .claude/skills/$n.md; done
        echo '{{"model": "a"}}' > .claude/settings.json; git config --global alias.st status""")
    own = [".local/bin", ".cargo/bin", ".nvm/versions/node/v22/bin", "sdk/go/bin", "bin"]
    os.environ["PATH"] = ":".join([*(str(Path(entry).resolve()) for entry in own), os.environ["PATH"]])
    shell("brig -q run claude project -d --image host; brig -q -d claude ./project")
    lines = [read("claude"), ["env", "-C", "project", *read("claude@.")]]
    plain_one, ours = medians(lines, 11, lambda: shell("brig stop claude; env -C project brig stop claude@."))
    report("start of a project session", ours, "a plain one", plain_one)


def quicksand(assets: Path) -> None:
    shell("brig run host project -d")
    peer = [f"{assets}/peers/bin/python", "-c", QUICKSAND, "kvm" if "with KVM" in output("brig info host") else "tcg"]
    ours, theirs = medians([read("host"), peer], 3, lambda: shell("brig stop host"))
    report("start", ours, "Quicksand", theirs)


def kvm(assets: Path) -> None:
    """Both under KVM, inside an emulated guest."""
    [bundled] = assets.glob("peers/lib/*/site-packages/microsandbox/_bundled")
    shell(f"""cp $(command -v brig) /bin/busybox project; cp -r {bundled} project/msb; cp -r {assets}/brig/kernel project
        BRIG_ACCEL=tcg brig run host project -d --mem 4096 --cpus 1""")
    # On the guest's own disk, since msb needs extended attributes.
    setup = """modprobe kvm-amd; cp -r . /opt/work; cd /opt/work; mkdir -p project rootfs/{bin,etc}; echo text > project/file
        cp /etc/{passwd,group} rootfs/etc; cp busybox rootfs/bin/cat; ./brig run host project -d --mem 512 --cpus 1"""
    settings = "export HOME=/opt/work/home BRIG_KERNEL_DIR=/opt/work/kernel BRIG_READY_TIMEOUT=300 BRIG_MEM=512 BRIG_CPUS=1; cd /opt/work 2>&- || true"

    def inside(script: str) -> list[str]:
        return ["brig", "sh", "host", "-ec", f"{settings}; {script}"]

    subprocess.run(inside(setup), check=True, stdout=subprocess.DEVNULL)
    msb = "msb/bin/msb run -m 512M -c 1 -v /opt/work/project:/project ./rootfs -- /bin/cat /project/file"

    def stop() -> None:
        subprocess.run(inside("./brig stop host"), check=True)

    ours, theirs = medians([inside("./brig -q exec host -- cat file"), inside(msb)], 3, stop)
    report("start, nested KVM", ours, "msb run", theirs)


def scale(_assets: Path) -> None:
    for megabytes in [1024, 2048, 4096, 8192]:
        shell(f"brig stop host; brig run host project -d --mem {megabytes}")
        [taken] = medians([["env", f"BRIG_MEM={megabytes}", *read("host")]], 5, lambda: shell("brig stop host"))
        print(f"start with {megabytes} MB: {taken * 1000:.0f} ms, {resident_megabytes():.0f} MB")
    shell("brig stop host")
    for count in range(1, 11):
        shell(f"brig run host@{count} project -d; brig stop host@{count}")
        [taken] = medians([read(f"host@{count}")], 1)
        if count in (1, 5, 10):
            print(f"start of sandbox {count}: {taken * 1000:.0f} ms, {resident_megabytes():.0f} MB in all")
    time.sleep(20)
    print(f"each of ten idle sandboxes: {resident_megabytes() / 10:.0f} MB")


def thousand(_assets: Path) -> None:
    """A start that fell back to a cold boot counts as a failure too."""
    shell("brig run host project -d; brig stop host")
    [template] = Path(".cache/brig/templates").glob("*.vm")
    failures = 0
    for _ in range(1000):
        ran = subprocess.run(read("host"), stdin=subprocess.DEVNULL, capture_output=True)
        if ran.stdout != b"text\n" or not template.exists():
            failures += 1
            print(ran.stderr.decode(), output("brig logs host --tail 20"))
        shell("brig stop host")
    print(failures, "failures in 1000 starts")
