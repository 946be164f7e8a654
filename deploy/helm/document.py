#!/usr/bin/env python3
"""Writes values.yaml and docs/chart-values.md from the schema. With --check, only compares."""

import json
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHART = Path(__file__).resolve().parent / "electd"
SOURCE = "deploy/helm/document.py writes this from values.schema.json."

Schema = dict[str, Any]


def walk(group: Schema, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Schema]]:
    """Each value, and before them their group. Helm's own keys have no default."""
    for name, entry in group["properties"].items():
        if "default" in entry:
            yield (*path, name), entry
        elif "properties" in entry:
            yield (*path, name), entry
            yield from walk(entry, (*path, name))


def values(schema: Schema) -> Iterator[str]:
    yield f"# {SOURCE}"
    for path, entry in walk(schema):
        indent = "  " * (len(path) - 1)
        if not indent:
            yield ""
        if "default" in entry:
            yield from (f"{indent}# {line}" for line in textwrap.wrap(entry["description"], 100))
            yield f"{indent}{path[-1]}: {json.dumps(entry['default'])}"
        else:
            yield f"{indent}{path[-1]}:"


def page(schema: Schema) -> Iterator[str]:
    yield f"<!-- {SOURCE} -->\n# The chart's values\n"
    yield "[kubernetes.md](kubernetes.md) and [chart.md](chart.md) show them in use.\n"
    yield "| Value | Default | Meaning |\n|---|---|---|"
    for path, entry in walk(schema):
        if "default" in entry:
            default = json.dumps(entry["default"])
            yield f"| `{'.'.join(path)}` | `{default}` | {entry['description']} |"


def main() -> None:
    schema = json.loads((CHART / "values.schema.json").read_text())
    files = {CHART / "values.yaml": values, CHART.parents[2] / "docs/chart-values.md": page}
    for file, lines in files.items():
        text = "\n".join(lines(schema)) + "\n"
        if sys.argv[1:] != ["--check"]:
            file.write_text(text)
        elif file.read_text() != text:
            sys.exit(f"{file} does not match the schema; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
