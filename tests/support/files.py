"""Model files with one value changed."""

import json


def damaged(original, place, value, folder):
    """A copy with `value` at a place such as "tree nodes 0"."""
    document = inner = json.loads(original.read_text())
    *keys, last = (int(key) if key.isdigit() else key for key in place.split())
    for key in keys:
        inner = inner[key]
    inner[last] = value
    (path := folder / "bad.json").write_text(json.dumps(document))
    return path
