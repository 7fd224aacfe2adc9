"""Installs packages of conda-forge. Usage: conda.py PREFIX SPEC..."""
import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # Python's shutdown is skipped: a thread of rattler's that is still at work then crashes the process.
    os._exit(0)
