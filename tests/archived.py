"""Zip and tar files of a test's pictures."""

import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

METHODS = {
    "stored": zipfile.ZIP_STORED,
    "deflated": zipfile.ZIP_DEFLATED,
    "bzip2": zipfile.ZIP_BZIP2,
    "lzma": zipfile.ZIP_LZMA,
}


def write_archive(folder, kind, members):
    """`members` maps names to bytes, and `kind` is "tar" or a method of zip."""
    if kind == "tar":
        with tarfile.open(folder / "cad.tar", "w") as archive:
            for name, data in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, BytesIO(data))
        return folder / "cad.tar"
    with zipfile.ZipFile(folder / "cad.zip", "w", METHODS[kind]) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return folder / "cad.zip"


def moved_into_archives(df, folder):
    """`df` with its files dealt out to a tar, a stored zip and a deflated zip."""
    cells = dict.fromkeys(cell for cell in df.to_numpy().ravel() if isinstance(cell, str))
    files = [cell for cell in cells if cell.startswith("/") and Path(cell).is_file()]
    moved = {}
    for turn, kind in enumerate(["tar", "stored", "deflated"]):
        (folder / kind).mkdir()
        archive = write_archive(folder / kind, kind, {path[1:]: Path(path).read_bytes() for path in files[turn::3]})
        moved |= {path: f"{archive}{path}" for path in files[turn::3]}
    df = df.copy()
    for column in df.columns:
        if any(isinstance(cell, str) and cell in moved for cell in df[column]):
            df[column] = [moved.get(cell, cell) for cell in df[column]]
    return df
