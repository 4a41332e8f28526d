"""Checks that includes between the folders of src/ follow the layers that src/CMakeLists.txt declares, and that no two
headers define one class."""

import re
import sys
from pathlib import Path


def reachable(source: Path) -> dict[str, set[str]]:
    """The folders that each may include. A layer can only name those above it in the file, so there is no cycle."""
    allowed: dict[str, set[str]] = {}
    for line in re.findall(r"^layer\((.*)\)", (source / "CMakeLists.txt").read_text(), re.MULTILINE):
        folder, *below = line.split()
        if unknown := [name for name in below if name not in allowed]:
            sys.exit(f"src/CMakeLists.txt: {folder} uses {unknown[0]}, which is not declared before it.")
        allowed[folder] = {folder}.union(*(allowed[name] for name in below))
    return allowed


def violations(source: Path) -> list[str]:
    allowed = reachable(source)
    found = []
    for path in sorted(source.rglob("*.[ch]pp")):
        folder = path.relative_to(source).parts[0]
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if match := re.match(r'\s*#\s*include\s*["<](([\w.]+)/[^">]*)', line):
                ours = (source / match[2]).is_dir()
                if ours and (".." in match[1] or match[2] not in allowed.get(folder, ())):
                    found.append(f"{path}:{number}: {folder} may not include {match[1]}")
    return found


def clashes(source: Path) -> list[str]:
    """The linker would give both classes the inline methods of one, and say nothing."""
    homes: dict[tuple[str, str], Path] = {}
    found = []
    for path in sorted(source.rglob("*.hpp")):
        namespaces: list[str] = []
        for line in path.read_text().splitlines():
            if match := re.match(r"namespace ([\w:]+) \{", line):
                namespaces.append(match[1])
            elif line.startswith("}  // namespace "):
                namespaces.pop()
            elif match := re.match(r"(?:class|struct) (\w+) (: .* )?\{", line):
                home = homes.setdefault(("::".join(namespaces), match[1]), path)
                if home != path:
                    found.append(f"{path}: {home} defines {match[1]} too. Rename one.")
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "src"
    sys.exit("\n".join(violations(folder) + clashes(folder)) or None)
