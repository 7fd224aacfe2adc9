"""Usage: differential.py SEED COUNT ONE OTHER. Makes the same random calls in two directories, as several users, and compares."""
import errno
import os
import random
import stat
import sys
from collections.abc import Callable
from pathlib import Path

USERS = [(0, 0), (0, 0), (1, 1), (2, 1), (3, 3)]
FILE_MODES = [0o000, 0o200, 0o444, 0o600, 0o640, 0o666, 0o666, 0o755, 0o2775, 0o4777, 0o6777]
# Each has its owner's r and x: see the table of differences in docs/architecture.md.
DIRECTORY_MODES = [0o555, 0o700, 0o755, 0o775, 0o777, 0o777, 0o1777, 0o2777]
NAMES = "abcd"


def write(path: str, flags: int, mode: int, data: bytes) -> None:
    file = os.open(path, flags | os.O_WRONLY | os.O_NONBLOCK, mode)
    try:
        os.write(file, data)
    finally:
        os.close(file)


def read(path: str) -> bytes:
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(file, 1 << 16)
    finally:
        os.close(file)


def describe(path: str) -> object:
    found = os.lstat(path)
    counts = () if stat.S_ISDIR(found.st_mode) else (found.st_nlink, found.st_size)
    return stat.filemode(found.st_mode), found.st_uid, found.st_gid, counts


def listing(path: str) -> object:
    return sorted((entry.name, entry.inode() == os.lstat(entry.path).st_ino, describe(entry.path)) for entry in os.scandir(path))


def everything() -> object:
    paths = sorted(os.path.join(top, name) for top, directories, files in os.walk(".") for name in directories + files)
    return [(path, describe(path), sorted(os.listxattr(path, follow_symlinks=False))) for path in paths]


def choose(rng: random.Random) -> tuple[str, Callable[[], object]]:
    one, other = ("/".join(rng.choices(NAMES, k=rng.choice([1, 1, 2, 2, 3]))) for _ in range(2))
    mode, directory_mode = rng.choice(FILE_MODES), rng.choice(DIRECTORY_MODES)
    (uid, gid), data, key = rng.choice(USERS), rng.randbytes(rng.randrange(1, 40)), "user." + rng.choice("kl")
    flags = rng.choice([0, os.XATTR_CREATE, os.XATTR_REPLACE])
    calls: dict[str, Callable[[], object]] = {
        "mkdir": lambda: os.mkdir(one, directory_mode),
        "rmdir": lambda: os.rmdir(one),
        "create": lambda: write(one, os.O_CREAT | os.O_TRUNC, mode, data),
        "append": lambda: write(one, os.O_APPEND, 0, data),
        "truncate": lambda: os.truncate(one, len(data)),
        "read": lambda: read(one),
        "unlink": lambda: os.unlink(one),
        "rename": lambda: os.rename(one, other),
        "link": lambda: os.link(one, other, follow_symlinks=False),
        "symlink": lambda: os.symlink(other[0], one),
        "mkfifo": lambda: os.mkfifo(one, mode & 0o777),
        "chmod": lambda: os.chmod(one, directory_mode if os.path.isdir(one) else mode if os.path.isfile(one) else 0o666),
        "chown": lambda: os.lchown(one, uid, gid),
        "chgrp": lambda: os.lchown(one, -1, gid),
        "utime": lambda: (os.utime(one, (1, len(data))), os.stat(one).st_mtime),  # type: ignore[func-returns-value]
        "setxattr": lambda: os.setxattr(one, key, data, flags),
        "getxattr": lambda: os.getxattr(one, key),
        "listxattr": lambda: sorted(os.listxattr(one)),
        "removexattr": lambda: os.removexattr(one, key),
        "stat": lambda: describe(one),
        "list": lambda: listing(one),
    }
    name = rng.choice(list(calls))
    return f"{name} {one} {other} {mode:o} {directory_mode:o} {uid}:{gid} {key}", calls[name]


def outcome(directory: Path, user: tuple[int, int], call: Callable[[], object]) -> object:
    os.chdir(directory)
    os.setegid(user[1])
    os.seteuid(user[0])
    try:
        return call()
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    finally:
        os.seteuid(0)
        os.setegid(0)


def main(seed: int, count: int, directories: list[Path]) -> None:
    rng, history, succeeded = random.Random(seed), [], 0
    os.umask(0)
    os.setgroups([])
    for number in range(count):
        user, (text, call) = rng.choice(USERS), choose(rng)
        if number % 100 == 99:
            user, text, call = USERS[0], "everything", everything
        first, second = (outcome(directory, user, call) for directory in directories)
        if not isinstance(first, str):
            history.append(f"{user} {text}")
            succeeded += 1
        if first != second:
            sys.exit("\n".join([*history[-25:], f"differs at {number}: {user} {text}", repr(first), repr(second)]))
    print(succeeded)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), [Path(word).resolve() for word in sys.argv[3:]])
