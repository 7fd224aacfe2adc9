"""What a running sandbox costs."""
import functools
import os
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import plain
from measure import medians, output, report, resident_megabytes, sandbox_processes, shell

WORK = {
    "1,000 files": "mkdir w; for n in {1..1000}; do echo $n > w/$n; done; cat w/* > /dev/null; rm -r w",
    "git status, 15,000 files": "git -C tree --no-optional-locks status > /dev/null",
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
    # Stock virtiofsd holds a descriptor for each file, and some hosts allow 20,000.
    # The guests' owner differs from the host's, which must not send git to read every file.
    shell("""truncate -s 100M large; git init -q project/tree; cd project/tree; git config core.checkStat minimal
        for n in {1..150}; do mkdir $n; (cd $n; for m in {1..100}; do echo $n $m > $m; done); done; sleep 1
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


def proxy(_assets: Path) -> None:
    """The sandboxes reach the server as their HTTP proxy, since the host's own addresses are closed."""
    shell("""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.crt 2> /dev/null
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server -keyout key -out crt -CA ca.crt -CAkey ca.key \\
            -addext subjectAltName=DNS:api.github.com,DNS:npm.test -addext basicConstraints=CA:FALSE 2> /dev/null""")
    context, body = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), os.urandom(50 << 20)
    context.load_cert_chain("crt", "key")

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # A sandbox that asks also looks for package servers.
            if self.request.recv(4096).split()[1] not in (b"api.github.com:443", b"npm.test:443"):
                return
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with context.wrap_socket(self.request, server_side=True) as inner:
                assert b"Bearer bench-token-0123456789" in inner.recv(4096)
                inner.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
                inner.sendall(body)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(https_proxy=f"http://127.0.0.1:{server.server_address[1]}", SSL_CERT_FILE=os.path.abspath("ca.crt"), GH_TOKEN="bench-token-0123456789")
        shell("""brig run host@proxied project -d --proxy-secrets; brig run host@direct project -d
            brig run --internet ask host@asking project -d; brig network allow host@asking api.github.com""")
        Path("npmrc").write_text(f"registry=https://npm.test/\n//npm.test/:_authToken={os.environ['GH_TOKEN']}\n")
        os.environ["NPM_CONFIG_USERCONFIG"] = os.path.abspath("npmrc")
        shell("brig run --host-config host@registry project -d")
        script = 'curl -fsS -o /dev/null -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/large'
        scripts = {"proxied": script, "asking": script, "direct": script, "registry": "curl -fsS -o /dev/null https://npm.test/large/-/large.tgz"}
        proxied, asking, direct, registry = medians([["brig", "-q", "exec", f"host@{label}", "--", "sh", "-c", own] for label, own in scripts.items()], 9)
        server.shutdown()
    report("50 MB through the secret proxy", proxied, "no proxy", direct)
    report("50 MB with a registry's login", registry, "no proxy", direct)
    report("50 MB under --internet ask", asking, "--internet open", direct)


def scp(_assets: Path) -> None:
    shell("head -c 100M /dev/urandom > large; brig run host project -d; brig ssh-config > config; brig sh host -c 'cat > /opt/large' < large")
    for name, ours, theirs in [
        ("scp of 100 MB, in", "large host.brig:/opt/copy", "'cat > /opt/copy' < large"),
        ("scp of 100 MB, out", "host.brig:/opt/large copy", "'cat /opt/large' > copy"),
    ]:
        taken, piped = medians([["sh", "-c", f"scp -qF config {ours}"], ["sh", "-c", f"brig -q sh host -c {theirs}"]], 5)
        report(name, taken, "brig sh cat", piped)
