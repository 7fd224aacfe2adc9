"""Usage: main.py ASSETS [PART...]. `make bench` and `make soak` run it."""
import os
import sys
import tempfile
from pathlib import Path

import batches
import dependencies
import held
import running
import sharing
import soak
import starting
import versions
from measure import shell
from pull import pull

PARTS = [
    starting.commands, starting.start, starting.setup, starting.project, starting.quicksand, starting.kvm, starting.scale,
    running.execute, running.files, running.scp, running.proxy, running.idle,
    sharing.tree, sharing.fsync, sharing.agent, held.echo, held.flood,
    dependencies.modules, dependencies.monorepo, dependencies.installs, dependencies.suite, dependencies.cargo, dependencies.sources, dependencies.nested,
    versions.versions, versions.undo, versions.history, pull, batches.batch, batches.jobs,
]

if __name__ == "__main__":
    assets, path = Path(sys.argv[1]), os.environ["PATH"]
    named = {part.__name__: part for part in [*PARTS, starting.thousand, soak.kills, soak.applies, versions.killed_verbs, soak.commands_in_one]}
    for part in [named[name] for name in sys.argv[2:]] or PARTS:
        with tempfile.TemporaryDirectory(prefix="brig-bench-") as scratch:
            os.chdir(scratch)
            os.environ.clear()
            os.environ.update(HOME=scratch, PATH=path, DBUS_SESSION_BUS_ADDRESS=f"unix:path={scratch}/bus")
            os.environ.update(BRIG_KERNEL_DIR=f"{assets}/brig/kernel", BRIG_MEM="1024", BRIG_CPUS="2", BRIG_READY_TIMEOUT="300")
            shell("mkdir project; echo text > project/file")
            try:
                part(assets)
            finally:
                shell("brig rm --all -y --purge")
