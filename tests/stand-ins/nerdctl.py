#!/usr/bin/python3 -S
"""A stand-in for rootless nerdctl, or for docker when it is run by that name.

A network is a real bridge, made when its first container starts, as CNI does.
"""
import json
import re
import subprocess
import sys

import guests
from guests import ENGINE, NAME, STATE, TOP, fail, parse


def networks() -> dict[str, int]:
    return {path.stem: int(path.read_text()) for path in STATE.glob("*.network")}


def network(verb: str, words: list[str]) -> None:
    options = parse(words, "--format --mode" if NAME == "nerdctl" else "--format")
    known, name = networks(), "".join(options.rest)
    if verb == "ls" and options.format == "{{.Name}}":
        print("bridge", "host", "none", *known, sep="\n")
    elif verb == "create":
        if name in known:
            fail(f"network with name {name} already exists")
        (STATE / f"{name}.network").write_text(str(min(set(range(1, 99)) - set(known.values()))))
    elif name not in known:
        fail(f"no such network: {name}")
    elif verb == "inspect" and options.mode == "native":
        ipam = {"ranges": [[{"gateway": f"10.4.{known[name]}.1", "subnet": f"10.4.{known[name]}.0/24"}]]}
        plugins = [{"type": "bridge", "bridge": f"br-{known[name]}", "ipam": ipam}, {"type": "portmap"}]
        print(json.dumps([{"CNI": {"name": name, "plugins": plugins}}]))
    elif verb != "rm" or any(each["network"] == name for each in guests.instances().values()):
        fail(f"cannot {verb} the network {name}")
    else:
        (STATE / f"{name}.network").unlink()


def connect(pid: int, number: int) -> None:
    outside = f"""link add br-{number} type bridge
        address add 10.4.{number}.1/24 dev br-{number}
        link set br-{number} up
        link add v{pid} master br-{number} type veth peer name eth0 netns {pid}
        link set v{pid} up"""
    inside = f"address add 10.4.{number}.2/24 dev eth0\nlink set eth0 up\nroute add default via 10.4.{number}.1"
    subprocess.run([*ENGINE, "ip", "-force", "-batch", "-"], input=outside.encode(), capture_output=True)
    subprocess.run([*guests.ENTER, str(pid), "ip", "-batch", "-"], input=inside.encode(), check=True)


def run(words: list[str]) -> None:
    lists = "--dns --publish|-p --volume|-v --tmpfs --env|-e" + " --annotation" * (NAME == "nerdctl")
    options = parse(words, "--name --runtime --memory|-m --cpus --pull --network", lists, "--detach|-d")
    guests.variables(options.env)
    guests.pull(options.rest[0])
    if options.network not in [None, "none", *networks()]:
        fail(f"no such network: {options.network}")
    resolver = STATE / f"{options.name}.resolv"
    resolver.write_text("".join(f"nameserver {address}\n" for address in options.dns))
    mounts = [["--bind", *share.split(":")] for share in [*options.volume, f"{resolver}:/etc/resolv.conf"]]
    mounts += [["--tmpfs", scratch.split(":")[0]] for scratch in options.tmpfs]
    instance = guests.start(options.name, mounts, {"network": options.network or "bridge"})
    if options.network in networks():
        connect(instance["pid"], networks()[options.network])
    print("0123456789ab")


def ps(words: list[str]) -> None:
    options = parse(words, "--format --filter|-f", "", "--all|-a")
    for name, instance in guests.instances().items():
        is_up = guests.is_running(instance)
        if (is_up or options.all) and re.search((options.filter or "").removeprefix("name="), name):
            status = "Up" if is_up else "Exited (137) 1 second ago"
            print(options.format.replace("{{.Names}}", name).replace("{{.Status}}", status))


def inspect(name: str) -> None:
    """nerdctl lists each interface of a running container, and urunc adds one for its VM."""
    instance = guests.find(name)
    joined = [instance["network"]]
    if NAME == "nerdctl":
        joined = ["unknown-eth0", "unknown-tap0_urunc"] if guests.is_running(instance) else []
    settings = {"Networks": dict.fromkeys(joined, {"IPAddress": ""})}
    print(json.dumps({"HostConfig": {"NetworkMode": instance["network"]}, "NetworkSettings": settings}))


def main(verb: str, words: list[str]) -> None:
    if verb == "--version":
        print("nerdctl version 2.1.2" if NAME == "nerdctl" else "Docker version 28.2.2, build e6534b4")
    elif verb == "network":
        network(words[0], words[1:])
    elif verb == "run":
        run(words)
    elif verb == "ps":
        ps(words)
    elif verb == "exec":
        options = parse(words, "--workdir|-w --user|-u", "--env|-e", "-i -t")
        guests.execute(options.rest[0], options.workdir, options.env, options.rest[1:])
    elif verb == "inspect":
        inspect(parse(words, "--format").rest[0])
    elif verb == "image":
        if (TOP / "local-image").exists():
            print((TOP / "local-image").read_text())
        elif words[-1] not in guests.pulled():
            fail(f"no such image: {words[-1]}")
    else:
        guests.common(verb, words)


if __name__ == "__main__":
    guests.begin()
    main(sys.argv[1], sys.argv[2:])
