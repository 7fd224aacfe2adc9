#!/usr/bin/env python3
"""A stand-in for macOS's `security`, for generic passwords, with the flags of its manual.

Beside the link that it is run by, it keeps `items.json` and logs its `arguments`. A file named
`fault` there can say `locked` or `truncate`.
"""
import getopt
import json
import shlex
import sys
import time
from pathlib import Path

Item = dict[str, str]
HERE = Path(sys.argv[0]).parent
STORE = HERE / "items.json"
FAULT = (HERE / "fault").read_text() if (HERE / "fault").exists() else ""
USAGE, LOCKED, NOT_FOUND, DUPLICATE = 2, 36, 44, 45
LINE_LIMIT = 4096
FLAGS = {
    "add-generic-password": "a:c:C:D:G:j:l:s:w:AT:U",
    "find-generic-password": "a:c:C:D:G:j:l:s:gw",
    "delete-generic-password": "a:c:C:D:G:j:l:s:",
    "dump-keychain": "adir",
}


def describe(item: Item) -> None:
    print('keychain: "login.keychain-db"\nversion: 512\nclass: "genp"\nattributes:')
    for key, flag in [("acct", "-a"), ("desc", "-D"), ("icmt", "-j"), ("svce", "-s")]:
        print(f'    "{key}"<blob>=' + (f'"{item[flag]}"' if item.get(flag) else "<NULL>"))
    stamp = item["modified"]
    print(f'    "mdat"<timedate>=0x{stamp.encode().hex().upper()}00  "{stamp}\\000"')


def execute(words: list[str]) -> int:
    try:
        pairs, rest = getopt.getopt(words[1:], FLAGS[words[0]])
    except (getopt.GetoptError, KeyError, IndexError):
        return USAGE
    options = dict(pairs)
    items: list[Item] = json.loads(STORE.read_text()) if STORE.exists() else []
    found = [i for i in items if all(i[f] == options[f] for f in ("-s", "-a") if f in options)]
    if rest:
        return USAGE
    if FAULT == "locked" and "-w" in options:
        print("security: User interaction is not allowed.", file=sys.stderr)
        return LOCKED
    if words[0] == "add-generic-password":
        if found and "-U" not in options:
            return DUPLICATE
        if FAULT == "truncate":
            options["-w"] = options["-w"][:-4]
        options["modified"] = time.strftime("%Y%m%d%H%M%SZ", time.gmtime())
        if found:
            found[0].update(options)
        else:
            items.append(options)
    elif words[0] == "dump-keychain":
        for item in items:
            describe(item)
    elif not found:
        return NOT_FOUND
    elif words[0] == "delete-generic-password":
        items.remove(found[0])
    elif "-w" in options:
        print(found[0]["-w"])
    else:
        describe(found[0])
    STORE.write_text(json.dumps(items))
    return 0


def main() -> int:
    with (HERE / "arguments").open("a") as log:
        print(*sys.argv[1:], file=log)
    if sys.argv[1:] != ["-i"]:
        return execute(sys.argv[1:])
    status = 0
    for line in sys.stdin:
        status = execute(shlex.split(line[: LINE_LIMIT - 1]))
    return status


if __name__ == "__main__":
    sys.exit(main())
