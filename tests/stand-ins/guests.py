"""What the stand-ins for hull, nerdctl and docker share: their state, and their guests.

A guest is a bubblewrap sandbox over the host's /usr, inside the user and network namespace whose
pid is in $ROOTLESSKIT_STATE_DIR/child_pid. That directory also has the state, a log of `calls`,
and perhaps a `fault`, such as `ps hang`, `run crash` or `ps babble`.
"""
import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

Instance = dict[str, Any]
NAME = Path(sys.argv[0]).name
TOP = Path(os.environ["ROOTLESSKIT_STATE_DIR"])
STATE = TOP / (NAME + os.environ.get("DOCKER_CONTEXT", ""))
ENTER = ["nsenter", "--preserve-credentials", "--user", "--net", "--target"]
ENGINE = [*ENTER, (TOP / "child_pid").read_text().strip()]


def fail(text: str) -> NoReturn:
    sys.exit(f"error: {text}")


def begin() -> None:
    STATE.mkdir(exist_ok=True)
    with (TOP / "calls").open("a") as log:
        print(NAME, *(word.split("\n")[0] for word in sys.argv[1:]), file=log)
    verb, _, fault = ((TOP / "fault").read_text() if (TOP / "fault").exists() else "").partition(" ")
    if sys.argv[1:2] != [verb]:
        return
    if fault == "hang":
        time.sleep(600)
    print("\x1b[31mpanic: something unforeseen", flush=True)
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit(0)


def parse(words: list[str], values: str = "", lists: str = "", switches: str = "") -> argparse.Namespace:
    """Refuses any other flag. `rest` is everything from the first operand on."""
    parser = argparse.ArgumentParser(NAME, allow_abbrev=False, add_help=False)
    for flags, action in [(values, "store"), (lists, "append"), (switches, "store_true")]:
        for flag in flags.split():
            parser.add_argument(*flag.split("|"), action=action, default=[] if action == "append" else None)
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def instances() -> dict[str, Instance]:
    return {path.stem: json.loads(path.read_text()) for path in sorted(STATE.glob("*.instance"))}


def find(name: str) -> Instance:
    return instances().get(name) or fail(f"instance not found: {name}")


def is_running(instance: Instance) -> bool:
    return Path(f"/proc/{instance['pid']}/ns/net").exists()


def variables(words: list[str]) -> dict[str, str]:
    pairs = (word.partition("=") for word in words)
    return {name: value if equals else os.environ[name] for name, equals, value in pairs}


def start(name: str, mounts: list[list[str]], facts: Instance, title: str = "guest") -> Instance:
    if name in instances():
        fail(f"the name {name} is in use")
    system = "--unshare-pid --unshare-net --cap-add ALL --proc /proc --dev /dev --ro-bind /usr /usr --dir /tmp"
    links = [word for top in ("bin", "sbin", "lib", "lib64") for word in ("--symlink", f"usr/{top}", f"/{top}")]
    ordered = [word for mount in sorted(mounts, key=lambda mount: mount[-1].count("/")) for word in mount]
    with (STATE / f"{name}.log").open("w") as log:
        guest = subprocess.Popen(
            [*ENGINE, "bwrap", "--info-fd", "1", *system.split(), *links, "--dir", "/etc", *ordered]
            + ["sh", "-c", r"printf '\033[1mbooted\033[0m\n' >&2; touch /tmp/up; exec sleep infinity", title],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True,
        )
    assert guest.stdout
    facts["pid"] = int(guest.stdout.readline().strip() and guest.stdout.readline().split(b":")[1].strip(b" ,\n"))
    while not Path(f"/proc/{facts['pid']}/root/usr/../tmp/up").exists():
        if guest.poll() is not None:
            fail((STATE / f"{name}.log").read_text())
        time.sleep(0.01)
    (STATE / f"{name}.instance").write_text(json.dumps(facts))
    return facts


def pulled() -> list[str]:
    return (STATE / "images").read_text().split() if (STATE / "images").exists() else []


def pull(image: str) -> None:
    (STATE / "images").write_text(" ".join({*pulled(), image}))


def execute(name: str, directory: str | None, env: list[str], argv: list[str]) -> NoReturn:
    instance = find(name)
    if not is_running(instance):
        fail(f"{name} is not running")
    given = {"PATH": "/usr/bin:/usr/sbin", **variables(env)}
    inside = [*ENTER, str(instance["pid"]), "--mount", "--pid", "env", f"--chdir={directory or '/'}"]
    if NAME != "nerdctl":
        os.execve("/usr/bin/env", ["env", *inside, *argv], given)
    # nerdctl exits 1 for any failure, and logs the status.
    status = subprocess.run(["/usr/bin/env", *inside, *argv], env=given).returncode
    text = f"exec failed with exit code {status if status > 0 else 128 - status}"
    line = f"FATA[0000] {text}" if os.isatty(2) else f'time="{time.strftime("%FT%TZ")}" level=fatal msg="{text}"'
    os.write(2, f"{line}\n".encode() if status else b"")
    sys.exit(bool(status))


def common(verb: str, words: list[str]) -> None:
    """The verbs that all three spell alike."""
    options = parse(words, *(("--tail|-n", "", "--follow|-f") if verb == "logs" else ()))
    [name] = options.rest
    instance = find(name)
    if verb == "logs":
        print((STATE / f"{name}.log").read_text() * (options.tail != "0"), end="")
    elif verb == "stop":
        while is_running(instance):
            os.kill(instance["pid"], signal.SIGKILL)
            time.sleep(0.02)
    elif verb != "rm":
        fail(f"unknown command {verb}")
    elif is_running(instance):
        fail(f"{name} is running")
    else:
        (STATE / f"{name}.instance").unlink()
