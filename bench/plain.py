"""The baseline: plain QEMU with the same kernel, its own user network, and stock virtiofsd."""
import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import output, shell

INIT = """#!/busybox sh
echo @done
/busybox --install -s /tools; export PATH=/usr/bin:/tools HOME=/
for module in /modules/*; do insmod $module; done
mount -t proc proc /proc; mount -t devtmpfs dev /dev
/tools/mount -t virtiofs project /project; /tools/mount -t virtiofs usr /usr
/tools/ip address add 10.0.2.15/24 dev eth0; /tools/ip link set eth0 up
cd /project; stty -echo; echo @done
while read -r line; do bash -ec "$line" && echo @done || echo @failed; done
"""


class Guest:
    def __init__(self, qemu: subprocess.Popen[bytes]) -> None:
        self.qemu = qemu

    def wait(self) -> None:
        assert self.qemu.stdout
        said = b""
        while b"@done" not in said:
            line = self.qemu.stdout.readline()
            said += line
            assert line and b"@failed" not in line, said

    def run(self, script: str) -> None:
        assert self.qemu.stdin
        os.write(self.qemu.stdin.fileno(), script.encode() + b"\n")
        self.wait()


@contextlib.contextmanager
def boot(assets: Path) -> Iterator[tuple[Guest, float]]:
    """With the time from QEMU's start to its init's."""
    [kernel] = assets.glob("brig/kernel/*/boot/vmlinuz-*")
    if not Path("initramfs").exists():
        shell("mkdir -p root/{tools,modules,proc,dev,project,usr}; cp /bin/busybox root; for top in bin lib lib64; do ln -s usr/$top root; done")
        Path("root/init").write_text(INIT)
        needed = output(f"/sbin/modprobe -d {kernel.parents[1]} -S {kernel.parents[1].name} --show-depends -a virtio_pci virtio_net virtiofs")
        for number, module in enumerate(dict.fromkeys(word for word in needed.split() if ".ko" in word)):
            shell(f"cp {module} root/modules/{number:02}-{Path(module).name}")
        shell("chmod +x root/init; cd root; find | busybox cpio -o -H newc > ../initramfs 2> /dev/null")
    accelerator = "kvm" if "with KVM" in output("brig info host") else "tcg,thread=single"
    line = f"""qemu-system-x86_64 -M pc,memory-backend=ram -accel {accelerator} -cpu max -smp 2 -m 1G -nodefaults -display none
        -object memory-backend-memfd,id=ram,size=1G,share=on -serial stdio -kernel {kernel} -initrd initramfs
        -nic user,model=virtio-net-pci""".split()
    with contextlib.ExitStack() as started:
        def start(command: list[str]) -> subprocess.Popen[bytes]:
            process = started.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            started.callback(process.kill)
            return process

        for tag, directory, cache in [("project", "project", "auto"), ("usr", "/usr", "always")]:
            Path(f"{tag}.sock").unlink(missing_ok=True)
            identity = f"--translate-uid=map:0:{os.getuid()}:1 --translate-gid=map:0:{os.getgid()}:1"
            start(f"{assets}/virtiofsd/bin/virtiofsd --socket-path={tag}.sock --shared-dir={directory} --cache={cache} --sandbox=none {identity}".split())
            line += f"-chardev socket,id={tag},path={tag}.sock -device vhost-user-fs-pci,chardev={tag},tag={tag}".split()
            while not Path(f"{tag}.sock").exists():
                time.sleep(0.01)
        began = time.perf_counter()
        guest = Guest(start([*line, "-append", "console=ttyS0 quiet"]))
        guest.wait()
        yield guest, time.perf_counter() - began
