"""Records what a release adds to the coding tools' files, which every later one must take out.

    python -m tests.released.make_set_up ITS_HCOM tests/released/set_ups/VERSION.tar.gz

The home folder is written as HOME_FOLDER, and the executable as /older/hcom.
"""

import base64
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from hcom.plugins import TOOLS


def record(hcom, home, archive):
    def portable(data):
        return data.replace(bytes(home), b"HOME_FOLDER").replace(hcom.encode(), b"/older/hcom")

    for folder in ("bin", "pebble"):
        (home / folder).mkdir()
    for tool in TOOLS:
        (home / "bin" / tool).touch(0o755)
    env = {"HOME": str(home), "PATH": f"{home / 'bin'}:{os.defpath}"}
    for command in ("connect", "hooks add --project", "statusline on", "daemon stop"):
        subprocess.run([hcom, *command.split()], env=env, cwd=home / "pebble", check=True)
    for path in sorted(filter(Path.is_file, home.rglob("*"))):
        name, data = path.relative_to(home), path.read_bytes()
        if name.parts[0] == ".hcom" and path.suffix == ".json":
            entries = json.loads(data)
            for entry in entries.values():
                for field in filter(entry.get, ("before", "after")):
                    content = portable(base64.b64decode(entry[field]))
                    entry[field] = base64.b64encode(content).decode()
            data = json.dumps(entries).encode()
        elif name.parts[0] in (".hcom", "bin"):
            continue
        member = tarfile.TarInfo(str(name))
        member.size = len(portable(data))
        archive.addfile(member, io.BytesIO(portable(data)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made, tarfile.open(sys.argv[2], "w:gz") as written:
        record(sys.argv[1], Path(made), written)
