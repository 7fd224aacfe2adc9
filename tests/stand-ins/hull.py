#!/usr/bin/python3 -S
"""A stand-in for hull. Its gateway holds the published ports open, and carries no traffic.

A file named `old` in the state's directory makes it a release with no egress flags, which splits
the values of --env and --annotation at commas.
"""
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import guests
from guests import TOP, fail, parse

IS_OLD = (TOP / "old").exists()
EGRESS = "" if IS_OLD else "--egress-allow --egress-deny"
GATEWAY = "--socket --qemu-socket --subnet --gateway-ip --api" + " --egress-default" * (not IS_OLD)
Held = dict[tuple[str, str], tuple[dict[str, str], socket.socket]]


def listen(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return listener


def answer(held: Held, request: str) -> tuple[int, object]:
    method, target = request.split()[:2]
    if method == "GET":
        return 200, [forward for forward, _ in held.values()]
    if method == "DELETE":
        query = dict(pair.split("=") for pair in target.split("?")[1].split("&"))
        return 200 if held.pop((query["protocol"], query["local"]), None) else 404, None
    forward = json.loads(request.split("\r\n\r\n")[1])
    host, port = forward["local"].split(":")
    bound = socket.socket(type=socket.SOCK_DGRAM if forward["protocol"] == "udp" else socket.SOCK_STREAM)
    try:
        bound.bind((host, int(port)))
    except OSError as error:
        return 409, str(error)
    held[forward["protocol"], forward["local"]] = forward, bound
    return 201, forward


def turn_away(listener: socket.socket) -> None:
    while True:
        listener.accept()[0].close()


def gateway(words: list[str]) -> None:
    if words == ["--help"]:
        return print(GATEWAY, EGRESS)
    options = parse(words, GATEWAY, EGRESS)
    if not IS_OLD and (options.egress_allow or options.egress_deny) and not options.egress_default:
        fail("rules need --egress-default")
    api = listen(options.api) if options.api else None
    held: Held = {}
    print("gateway on", options.subnet, flush=True)
    for path in [options.socket, options.qemu_socket]:
        threading.Thread(target=turn_away, args=[listen(path)]).start()
    while api:
        with api.accept()[0] as client:
            status, body = answer(held, client.recv(65536).decode())
            client.sendall(f"HTTP/1.0 {status} \r\n\r\n{json.dumps(body)}\n".encode())


def as_read(values: list[str]) -> list[str]:
    return [part for value in values for part in value.split(",")] if IS_OLD else values


def run(words: list[str]) -> None:
    values = "--name --hypervisor --net --pull --mem --cpus --rootfs-type --gateway-sock --gateway-cidr --gui-title"
    options = parse(words, values, "--annotation --shared-dir --env", "--detach --gui")
    backend, sock, is_offline = options.hypervisor, options.gateway_sock, options.net == "none"
    guests.variables(as_read(options.env))
    for is_wrong, why in [
        (backend not in ("vz", "hvi", "qemu"), "unknown hypervisor"),
        (options.gui and backend != "vz", "--gui needs vz"),
        (bool(sock) != bool(options.gateway_cidr) or sock and is_offline, "the gateway flags do not fit"),
        (backend == "hvi" and not is_offline and not sock, "hvi needs a gateway"),
        (len(options.rest) != 1, "one image is needed"),
        (any("=" not in pair for pair in as_read(options.annotation)), "an annotation needs a value"),
    ]:
        if is_wrong:
            fail(why)
    guests.pull(options.rest[0])
    if sock:
        socket.socket(socket.AF_UNIX).connect(sock + ".qemu")
    offline = {"vz": ["--no-net"], "qemu": ["-nic", "none"]}.get(backend, []) if is_offline else []
    line = [backend, *offline, *(["--net-gateway", sock + ".qemu"] if sock else [])]
    mounts = [["--bind", *share.split(":")] for shares in options.shared_dir for share in shares.split(",")]
    guests.start(options.name, mounts, {"id": options.name, "backend": backend, "cmdLine": line}, " ".join(line))


def main(verb: str, words: list[str]) -> None:
    if verb == "--version":
        print("hull version 0.1.0-rc9" if IS_OLD else "hull version 0.1.0-rc30")
    elif verb == "network-gateway":
        gateway(words)
    elif verb == "run":
        run(words)
    elif verb == "ps":
        parse(words)
        states = {name: "running" if guests.is_running(each) else "stopped" for name, each in guests.instances().items()}
        print("ID  STATUS  EXIT  PID  IP  CREATED" if states else "No instances found")
        sys.stdout.writelines(f"{name}  {state}  -  1  -  now\n" for name, state in states.items())
    elif verb == "exec":
        options = parse(words, "--cwd --user|-u", "--env", "-t")
        guests.execute(options.rest[0], options.cwd, as_read(options.env), words[words.index("--") + 1 :])
    elif [verb, *words] == ["images", "--json"] and not IS_OLD:
        print(json.dumps([{"ref": image} for image in guests.pulled()]))
    elif verb == "inspect":
        print(json.dumps(guests.find(words[0])))
    elif [verb, *words] == ["assets", "dir"]:
        print(Path.home() / ".hull/store/assets")
    elif [verb, *words] == ["assets", "pull"]:
        subprocess.run(["oras", "pull", os.environ["HULL_BOOT_ASSETS_REF"], "-o", os.environ["HULL_BOOT_ASSETS"]], check=True)
    else:
        guests.common(verb, words)


if __name__ == "__main__":
    guests.begin()
    main(sys.argv[1], sys.argv[2:])
