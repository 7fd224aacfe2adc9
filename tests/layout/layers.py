"""Holds the layout of CONTRIBUTING.md: the crates' arrows point down, and no circle of imports has over three files."""
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# From the top down. A crate may depend on those of its own folder, and of any folder below.
LAYERS = ["batch", "sandbox", "runtimes", "runtime", "plan", "accounts", "secrets", "state", "config", "guest", "boundary", "common"]
MAX_CIRCLE = 3
# The command line owns the terminal.
TERMINAL = re.compile(r"\b(?:io|stdio)::(?:stdin|stdout|stderr)\b|\bprocess::exit\b")

Graph = dict[Path, set[Path]]


def layer(crate: Path) -> int:
    return -1 if crate == CHECKOUT else LAYERS.index(crate.relative_to(CHECKOUT).parts[1])


def upward_arrows(crates: dict[str, Path]) -> Iterator[str]:
    for name, crate in crates.items():
        manifest = tomllib.loads((crate / "Cargo.toml").read_text())
        for section in [manifest, *manifest.get("target", {}).values()]:
            for used in section.get("dependencies", {}):
                if used in crates and layer(crates[used]) < layer(crate):
                    yield f"{name} depends on {used}, which is above it"


def paths_in(text: str) -> Iterator[list[str]]:
    """Each path that starts in this crate, with braces multiplied out."""
    for start in re.finditer(r"(?<![\w:$])(?:crate|super|self)::", text):
        prefixes: list[list[str]] = [[]]
        path: list[str] = []
        for match in re.finditer(r"\w+|::|\S", text[start.start() :]):
            token = match[0]
            if token == "{" and text[start.start() + match.start() - 1] == ":":
                prefixes.append(list(path))
            elif token in ",}" and len(prefixes) > 1:
                yield path
                path = list(prefixes[-1]) if token == "," else []
                if token == "}" and prefixes.pop() and len(prefixes) == 1:
                    break
            elif token[0].isalnum() or token[0] == "_":
                path = [*path, token]
            elif token != "::" and len(prefixes) == 1:
                yield path
                break


def imports(source: Path) -> Graph:
    """Which files each file names."""
    modules = {tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("mod", "lib")): file for file in source.rglob("*.rs")}
    graph: Graph = {}
    for module, file in modules.items():
        # Passing a name on is no use of it.
        text = re.sub(r"//.*|pub use [^;]*;", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        graph[file] = {resolve(modules, module, path) for path in paths_in(text) if path}
        children = (child for child in modules if child and child[:-1] == module)
        graph[file] |= {modules[child] for child in children if re.search(rf"(?<![\w:]){child[-1]}::", text)}
    return {file: used for file, used in graph.items() if file.stem != "tests"}


def resolve(modules: dict[tuple[str, ...], Path], module: tuple[str, ...], path: list[str]) -> Path:
    for part in path:
        if part == "crate":
            module = ()
        elif part == "super":
            module = module[:-1]
        elif (*module, part) in modules:
            module = (*module, part)
        elif passed := re.search(rf"pub use (?:\w+::)*?(\w+)::(?:\{{[^;]*)?\b{part}\b[^:]", modules[module].read_text()):
            # The name is a child's, which this module passes on.
            return modules.get((*module, passed[1]), modules[module])
    return modules[module]


def reachable(graph: Graph, start: Path) -> set[Path]:
    found, waiting = {start}, [start]
    while waiting:
        new = graph.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def large_circles(crate: Path) -> Iterator[str]:
    graph = imports(crate / "src")
    reach = {file: reachable(graph, file) for file in graph}
    for circle in {frozenset(other for other in reach[file] if file in reach.get(other, ())) for file in graph}:
        if len(circle) > MAX_CIRCLE:
            names = sorted(str(file.relative_to(crate / "src")) for file in circle)
            yield f"in {crate.name}, {len(circle)} files import each other in a circle: {' '.join(names)}"


def main() -> int:
    paths = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]["dependencies"]
    crates = {name: CHECKOUT / entry["path"] for name, entry in paths.items() if "path" in entry}
    crates |= {"brig": CHECKOUT, "brig-guest": CHECKOUT / "crates/guest"}
    faults = [*upward_arrows(crates), *(fault for crate in crates.values() for fault in large_circles(crate))]
    faults += [f"{file} uses the terminal" for file in (CHECKOUT / "crates/sandbox").rglob("*.rs") if TERMINAL.search(file.read_text())]
    print(*(f"{fault}\n" for fault in faults), sep="", end="")
    return len(faults)


if __name__ == "__main__":
    sys.exit(main())
