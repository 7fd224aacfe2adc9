"""Installs, builds and tests in a project session with default settings, against the same on the guest's own disk."""
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import medians, output, report, shell
from sharing import STEPS

SERVER = Path(__file__).parents[1] / "tests/stand-ins/package_server.py"
# Read here, since each part has a home and an environment of its own.
SYSROOT, CARGO_HOME = output("rustc --print sysroot").strip(), Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
TREE = "; ".join(STEPS.values())
COMMIT = "git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm files"
MOCHA = "const express = require('express'); describe('app', () => { for (let n = 0; n < 50; n++) it('routes ' + n, () => express().get('/' + n, () => {})) })"


def session(script: str, project: str = "project") -> list[str]:
    return ["env", "-C", project, "brig", "-q", "exec", "host@.", "--", "bash", "-ec", script]


def compare(name: str, script: str, runs: int = 3, before: str = "true") -> None:
    """The guest has a copy of the project at /opt/copy. Each job is run once before it counts."""
    def job(place: str) -> float:
        subprocess.run(session(f"cd {place}; {before}"), check=True)
        return medians([session(f"cd {place}; {script}")], 1)[0]

    jobs = [lambda: job("."), lambda: job("/opt/copy")]
    medians(jobs, 1)
    ours, disk = medians(jobs, runs)
    report(name, ours, "the guest's disk", disk)


def start_session(flags: str = "") -> None:
    shell(f"cd project; git init -q; BRIG_MEM=2048 brig -q run {flags} host@. -c 'cp -a . /opt/copy' 2> /dev/null")
    os.environ["BRIG_MEM"] = "2048"


@contextmanager
def registry(assets: Path) -> Iterator[int]:
    """Yields the port of a server of the benchmark's packages."""
    shell(f"mkdir -p .local/bin; cp {assets}/uv/bin/uv {assets}/pnpm/tool/node_modules/pnpm/pnpm .local/bin")
    os.environ["PATH"] = f"{Path('.local/bin').resolve()}:{assets}/node/bin:{os.environ['PATH']}"
    with subprocess.Popen([sys.executable, SERVER, assets / "web-app", assets / "wheels"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def modules(assets: Path) -> None:
    """npm's own tree in `node_modules`, and what the mechanism costs elsewhere."""
    shell(f"tar -cf project/npm.tar -C {assets}/node/lib/node_modules npm; cp -r project live")
    start_session()
    shell("cd live; git init -q; brig -q run --live-dir '*' host@. -d 2> /dev/null")
    for project in ["project", "live"]:
        subprocess.run(session("cp npm.tar /opt", project), check=True)
    compare("npm's tree in node_modules", f"mkdir node_modules; cd node_modules; {TREE}; cd ..; rmdir node_modules", 7)
    ours, live = medians([session(f"cd /opt; {TREE}", project) for project in ["project", "live"]], 21)
    report("npm's tree elsewhere", ours, "--live-dir '*'", live)


def monorepo(_assets: Path) -> None:
    """A start and a command, with 200 packages that have all been used."""
    shell("""cd project; git init -q; for n in {1..200}; do mkdir -p packages/$n/node_modules/a; echo {} | tee packages/$n/{,node_modules/a/}package.json; done
        echo node_modules > .gitignore; git add -A; """ + COMMIT + """; cp -r ../project ../live
        brig -q run host@. -d 2> /dev/null; cd ../live; brig -q run --live-dir '*' host@. -d 2> /dev/null""")
    both = ["project", "live"]
    ours, live = medians([session("cat packages/*/node_modules/a/package.json", project) for project in both], 1)
    report("first read in 200 node_modules", ours, "--live-dir '*'", live)
    ours, live = medians([session("true", project) for project in both], 101)
    report("a command in that monorepo", ours, "--live-dir '*'", live)
    ours, live = medians([session("cat file", project) for project in both], 25, lambda: shell("for top in project live; do env -C $top brig stop .; done"))
    report("a start in that monorepo", ours, "--live-dir '*'", live)


def installs(assets: Path) -> None:
    """Each from an empty cache."""
    with registry(assets) as port:
        url, wanted = f"http://host.brig.internal:{port}", " ".join(wheel.name.split("-")[0] for wheel in (assets / "wheels").glob("*.whl"))
        shell(f"""cp {assets}/web-app/package.json project; cd project; printf 'registry={url}/\\naudit=false\\nupdate-notifier=false\\n' > .npmrc
            printf '[project]\\nname = "app"\\nversion = "1"\\nrequires-python = ">=3.11"\\n[tool.uv]\\nenvironments = ["sys_platform == \\047linux\\047"]\\n[[tool.uv.index]]\\nurl = "{url}/simple"\\ndefault = true\\n' > pyproject.toml""")
        start_session(f"--host-port {port}")
        lock = f"npm install -s --package-lock-only; pnpm install -s --lockfile-only; uv add -q --no-sync {wanted}; cp *lock* pyproject.toml /opt/copy"
        subprocess.run(session(lock), check=True)
        # On the guest's disk the cache is beside the project, so that hard links work there.
        cache = "$([ $PWD = /opt/copy ] && echo /opt/cache || echo ~/.cache/uv)"
        for name, script, runs in [
            ("npm ci", f"npm ci -s --cache {cache}/x", 3),
            ("pnpm install", f"pnpm install -s --frozen-lockfile --store-dir {cache}/x", 5),
            ("uv sync", f"[ $PWD != /opt/copy ] || unset UV_LINK_MODE; uv sync -q --cache-dir {cache}/x", 9),
        ]:
            compare(name, script, runs, f"rm -rf node_modules .venv {cache}/x; mkdir -p {cache}")


def suite(assets: Path) -> None:
    """Mocha over Express, and pytest with its plugins, on what the host has installed."""
    with registry(assets) as port:
        shell(f"""cd project; cp -a {assets}/web-app/{{package.json,node_modules}} .; mkdir test; echo "{MOCHA}" > test/app.js
            uv venv -q -p /usr/bin/python3; uv pip install -q --compile-bytecode --index-url http://127.0.0.1:{port}/simple pytest flask
            printf 'import flask\\ndef test_routes():\\n    assert flask.Flask("a").test_client().get("/").status_code == 404\\n' > test/test_app.py""")
    start_session()
    compare("mocha on the host's node_modules", "node_modules/.bin/mocha", 7)
    compare("pytest on the host's venv", ".venv/bin/python -m pytest -q", 9)


def cargo(_assets: Path) -> None:
    """`itoa`, with the toolchain that builds brig."""
    source = max(CARGO_HOME.glob("registry/src/*/itoa-1*"))
    shell(f"""cp -r {source}/src project; printf '[package]\\nname = "itoa"\\nversion = "1.0.0"\\nedition = "2021"\\n[lints.rust]\\nunexpected_cfgs = "allow"\\n' > project/Cargo.toml
        echo 'fn main() {{ println!("{{}}", itoa::Buffer::new().format(7)) }}' > project/src/main.rs""")
    os.environ["PATH"] = f"{SYSROOT}/bin:{os.environ['PATH']}"
    start_session()
    compare("cargo build, clean", "cargo build -q", before="cargo clean -q")
    compare("cargo build, again", "cargo build -q", before="touch src/main.rs")


def sources(assets: Path) -> None:
    """Go's own 15,000 sources, of which a far commit has 3,000 otherwise."""
    shell(f"""cd project; git init -q -b main; cp -r {assets}/go/go/{{src,test}} .; git add -f .; {COMMIT}; git checkout -qb far
        git ls-files '*.go' | sed -n 1~3p | head -3000 | while read -r file; do echo // far >> "$file"; done; git add -u; {COMMIT}; git gc -q""")
    start_session()
    search = "rg -c 'func main' ."
    compare("git checkout, there and back", "git checkout -q main; git checkout -q far")
    compare("rg over 15,000 files", search, 5)
    for name, script in [("rg", search), ("git status", "git status -s")]:
        time.sleep(61)
        ours, disk = medians([session(script), session(f"cd /opt/copy; {script}")], 1)
        report(f"{name} after a minute's pause", ours, "the guest's disk", disk)


def nested(assets: Path) -> None:
    """A part of npm's tree under KVM, inside an emulated guest."""
    [bundled] = assets.glob("peers/lib/*/site-packages/microsandbox/_bundled")
    shell(f"""cp $(command -v brig) /bin/busybox project; cp -r {bundled} project/msb; cp -r {assets}/brig/kernel project
        tar -cf project/npm.tar -C {assets}/node/lib/node_modules npm/lib npm/docs
        BRIG_ACCEL=tcg brig run host project -d --mem 4096 --cpus 1""")
    settings = "export HOME=/opt/work/home BRIG_KERNEL_DIR=/opt/work/kernel BRIG_READY_TIMEOUT=300 BRIG_MEM=512 BRIG_CPUS=1; cd /opt/work/project 2>&- || true"

    def inside(script: str) -> str:
        return subprocess.run(["brig", "-q", "sh", "host", "-ec", f"{settings}; {script}"], check=True, stdout=subprocess.PIPE, text=True).stdout

    inside("""modprobe kvm-amd; cp -r . /opt/work; cd /opt/work; mkdir -p project/.git rootfs/{bin,etc}; cp /etc/{passwd,group} rootfs/etc
        cp busybox npm.tar project; cp busybox rootfs/bin/sh; cd project; ../brig -q run host@. -d 2> /dev/null""")
    # Each guest times itself, so that neither start counts.
    Path("project/work").write_text("""cd $1; b=$PWD/busybox; read began _ < /proc/uptime; $b mkdir node_modules; cd node_modules
        $b tar -xf ../npm.tar; $b find npm -type f -exec $b cat {} + > /dev/null; cd ..; $b rm -r node_modules; read ended _ < /proc/uptime; echo $began $ended""")
    inside("cp /work/project/work .")

    def timed(line: str) -> float:
        began, ended = map(float, inside(line).split()[-2:])
        return ended - began

    msb = "../msb/bin/msb run -m 512M -c 1 -v /opt/work/project:/project /opt/work/rootfs -- /bin/sh /project/work /project"
    ours, theirs = medians([lambda: timed("../brig -q exec host@. -- ./busybox sh work ."), lambda: timed(msb)], 3)
    report("a part of npm's tree, nested KVM", ours, "msb's shared folder", theirs)
