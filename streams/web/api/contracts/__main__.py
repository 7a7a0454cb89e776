"""Rewrites contracts/ in the current directory."""

from pathlib import Path

from streams.web.api.contracts import files

for name, content in files().items():
    path = Path("contracts", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    print(path)
