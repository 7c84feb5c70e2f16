"""Pictures, manifests and shards inside zip and tar files."""

import gzip
import os
import pickle
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pandas as pd
import pytest
from archived import write_archive
from painted import assert_same, epoch_numbers, painted_manifest

import seqloader as sl
from seqloader import storage
from seqloader.cli import main

KINDS = ["tar", "stored", "deflated"]
FIRST = "class0/model/Angle 1/part0.png"


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.*"))}


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    painted_manifest(folder, 6)
    return folder


@pytest.fixture
def members(loose):
    return files_of(loose)


def read(path):
    return storage.read_bytes(str(path), 1 << 20)


@pytest.mark.parametrize("kind", [*KINDS, "bzip2", "lzma"])
@pytest.mark.parametrize("top, slash", [("", "/"), ("./cad/", "/"), ("cad\\", "\\")])
def test_an_archive_gives_the_batches_of_its_folder(tmp_path, loose, members, kind, top, slash):
    members = {top + name.replace("/", slash): data for name, data in members.items()}
    archive = write_archive(tmp_path, kind, members | {"__MACOSX/cad/._a.png": b"x", "README": b"", "../out.png": b"x"})
    sequence = pickle.loads(pickle.dumps(sl.DataSequence(sl.build_manifest(archive), 4, seed=0)))
    assert_same(list(sequence), list(sl.DataSequence(sl.build_manifest(loose), 4, seed=0)))
    assert os.listdir(tmp_path) == [archive.name]


def test_a_manifest_moves_with_its_archive_and_is_checked_and_packed(tmp_path, members):
    (tmp_path / "old").mkdir()
    df = sl.build_manifest(write_archive(tmp_path / "old", "deflated", members))
    sl.save_manifest(df, tmp_path / "old/rows.csv", relative=True)
    sl.save_manifest(df, tmp_path / "old/rows.pkl")
    new = (tmp_path / "old").rename(tmp_path / "new")
    expected = sl.build_manifest(new / "cad.zip")
    pd.testing.assert_frame_equal(sl.load_manifest(new / "rows.csv"), expected)
    pd.testing.assert_frame_equal(sl.load_manifest(new / "rows.pkl"), expected)
    pd.testing.assert_frame_equal(sl.load_manifest(new / "rows.pkl", root=new / "cad.zip"), expected)
    assert "missing" not in set(sl.check_manifest(expected).problems.kind)
    sl.write_shards(expected, tmp_path / "shards", progress=False)
    assert sorted(epoch_numbers(sl.TFRecordSequence(tmp_path / "shards"))) == list(range(6))


@pytest.mark.parametrize("kind", KINDS)
def test_shards_are_read_inside_an_archive(tmp_path, df, kind):
    sl.write_shards(df[:6], tmp_path / "shards", shard_size=4, progress=False)
    archive = write_archive(tmp_path, kind, files_of(tmp_path / "shards"))
    assert epoch_numbers(sl.TFRecordSequence(archive, 4, "val")) == list(range(6))


@pytest.mark.parametrize("name", ["cad.zip", "rows.csv.zip", "rows.pkl.tar.gz"])
def test_the_command_takes_an_archive_or_a_compressed_manifest(tmp_path, loose, members, name):
    write_archive(tmp_path, "stored", members)
    sl.build_manifest(loose).to_csv(tmp_path / "rows.csv.zip", index=False)
    sl.build_manifest(loose).to_pickle(tmp_path / "rows.pkl.tar.gz")
    assert not main(["pack", str(tmp_path / name), "-o", str(tmp_path / "shards")])
    assert len(sl.TFRecordSequence(tmp_path / "shards").df) == 6


@pytest.mark.parametrize("kind", KINDS)
def test_a_cache_notices_a_changed_archive(tmp_path, members, kind):
    df = sl.build_manifest(write_archive(tmp_path, kind, members))[:1]
    assert epoch_numbers(sl.DataSequence(df, cache=tmp_path / "cache")) == [0]
    archive = write_archive(tmp_path, kind, members | {FIRST: members["class1/model/Angle 1/part5.png"]})
    os.utime(archive, (1, 1))
    assert epoch_numbers(sl.DataSequence(df, cache=tmp_path / "cache")) == [5]


@pytest.mark.parametrize("kind", KINDS)
def test_an_absent_member_is_a_missing_file(tmp_path, members, kind):
    archive = write_archive(tmp_path, kind, members)
    for name in ("absent.png", "class0"):
        with pytest.raises(sl.SampleError, match="does not exist"):
            sl.load_image(archive / name)


@pytest.mark.parametrize("kind", ["stored", "deflated", "bzip2", "lzma"])
def test_a_damaged_member_spoils_only_its_row(tmp_path, members, kind):
    archive = write_archive(tmp_path, kind, members)
    data = bytearray(archive.read_bytes())
    data[30 + len(FIRST) + 25] ^= 0xFF
    archive.write_bytes(data)
    sequence = sl.DataSequence(sl.build_manifest(archive), 1, "val")
    with pytest.raises(sl.SampleError, match=r"Row 0.*part0.png is damaged in its archive"):
        sequence[0]
    assert epoch_numbers([sequence[1]]) == [4]


def patch_directory(archive, offset, layout, value):
    data = bytearray(archive.read_bytes())
    struct.pack_into(layout, data, data.index(b"PK\x01\x02") + offset, value)
    archive.write_bytes(data)


@pytest.mark.parametrize("kind", ["deflated", "bzip2", "lzma"])
def test_the_limit_holds_whether_or_not_the_stated_size_is_true(tmp_path, kind):
    archive = write_archive(tmp_path, kind, {"a.png": bytes(2 << 20)})
    with pytest.raises(storage.TooLargeError):
        read(archive / "a.png")
    patch_directory(archive, 24, "<I", 100)
    os.utime(archive, (1, 1))
    with pytest.raises(sl.SampleError, match="damaged"):
        read(archive / "a.png")


@pytest.mark.parametrize("offset, value, cause", [(8, 1, "encrypted"), (10, 9, "zip method 9")])
def test_a_member_that_cannot_be_read_in_place_says_why(tmp_path, members, offset, value, cause):
    archive = write_archive(tmp_path, "stored", members)
    patch_directory(archive, offset, "<H", value)
    with pytest.raises(sl.SampleError, match=f"{cause}.*Unpack"):
        sl.load_image(archive / FIRST)


def test_a_compressed_tar_is_refused(tmp_path, members):
    archive = tmp_path / "cad.tar.gz"
    archive.write_bytes(gzip.compress(write_archive(tmp_path, "tar", members).read_bytes()))
    for action in (lambda: sl.build_manifest(archive), lambda: sl.load_image(archive / FIRST)):
        with pytest.raises(sl.ManifestError, match=r"no random access.*tar -xf"):
            action()


@pytest.mark.parametrize("kind, length", [("stored", 900), ("stored", 0), ("tar", 2048), ("tar", 2100), ("tar", 2570)])
def test_a_cut_off_archive_gives_no_short_manifest(tmp_path, members, kind, length):
    archive = write_archive(tmp_path, kind, members)
    os.truncate(archive, length)
    with pytest.raises(sl.ManifestError, match="cut off"):
        sl.build_manifest(archive)


def test_links_are_followed_inside_a_tar_only(tmp_path):
    (tmp_path / "outside").write_bytes(b"outside")
    archive = write_archive(tmp_path, "tar", {"real/a": b"A"})
    links = {"hard": "real/a", "x/soft": "../real/a", "folder": "real", "real/up": "..", "loop": "loop"}
    with tarfile.open(archive, "a") as tar:
        for name, target in (links | {"out": "../outside", "absolute": "/real/a"}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.LNKTYPE if name == "hard" else tarfile.SYMTYPE, target
            tar.addfile(entry)
    assert [read(archive / name) for name in ("hard", "x/soft", "folder/a")] == [b"A"] * 3
    assert storage.list_files(f"{archive}/x", recursive=True) == ["soft"]
    assert "folder/a" in storage.list_files(str(archive), recursive=True)
    assert not any(storage.is_file(str(archive / name)) for name in ("out", "absolute", "loop"))


def test_zip64_links_and_names_without_an_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    archive = write_archive(tmp_path, "deflated", {"QQQ": b"utf-8", "ZZZ": b"dos", "real": b"A", link: b"real"})
    archive.write_bytes(archive.read_bytes().replace(b"QQQ", "aü".encode()).replace(b"ZZZ", "bäc".encode("cp437")))
    assert [read(archive / name) for name in ("aü", "bäc", "link")] == [b"utf-8", b"dos", b"A"]


@pytest.mark.parametrize("kind", KINDS)
def test_members_with_names_of_any_length(tmp_path, kind):
    members = {"n" * length: os.urandom(length) for length in [1, *range(475, 490), 2000]}
    archive = write_archive(tmp_path, kind, members)
    assert {name: read(f"{archive}/{name}") for name in members} == members


def test_one_batch_takes_its_rows_from_several_archives(tmp_path, loose, members):
    frames = [sl.build_manifest(write_archive(tmp_path, kind, members)) for kind in ("tar", "deflated")]
    mixed = pd.concat([frames[row % 2].iloc[[row]] for row in range(6)], ignore_index=True)
    batches, expected = (list(sl.DataSequence(df, 6, "val", threads=1)) for df in (mixed, sl.build_manifest(loose)))
    assert_same(batches, expected)


def test_a_folder_named_like_an_archive_is_a_folder(tmp_path, loose):
    folder = shutil.copytree(loose, tmp_path / "cad.zip")
    assert sorted(epoch_numbers(sl.DataSequence(sl.build_manifest(folder)))) == list(range(6))


def test_an_archive_at_a_url_is_refused(tmp_path, members):
    pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/cad.zip"
    storage.write_bytes(url, write_archive(tmp_path, "stored", members).read_bytes())
    for action in (lambda: sl.build_manifest(url), lambda: sl.load_image(f"{url}/{FIRST}")):
        with pytest.raises(sl.ManifestError, match="archive at a URL"):
            action()


def test_writing_into_an_archive_is_refused(tmp_path, members, df):
    archive = write_archive(tmp_path, "stored", members)
    before = Path(archive).read_bytes()
    with pytest.raises(sl.StorageError, match="an archive stands where a folder is needed"):
        sl.save_manifest(df, archive / "rows.csv")
    assert archive.read_bytes() == before


def tar_bytes(folder, members):
    return write_archive(folder, "tar", members).read_bytes()


def add_links(archive, links, kind=tarfile.SYMTYPE):
    with tarfile.open(archive, "a") as tar:
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)


@pytest.mark.parametrize("padding", [b"", b"left in the writer's buffer" * 40])
def test_joined_tars_are_one(tmp_path, padding):
    parts = [tar_bytes(tmp_path, {name: name.encode(), "both": name.encode()}) for name in "abc"]
    (tmp_path / "all.tar").write_bytes(b"".join(parts) + padding)
    assert storage.list_files(str(tmp_path / "all.tar")) == ["a", "b", "both", "c"]
    assert [read(tmp_path / "all.tar" / name) for name in ("a", "b", "both")] == [b"a", b"b", b"c"]


@pytest.mark.parametrize("lost_bytes, size", [(512, 600), (4096, 30_000)])
def test_zeros_in_place_of_a_header_are_not_a_tars_end(tmp_path, lost_bytes, size):
    data = bytearray(tar_bytes(tmp_path, {"a": b"A", "b": b"B" * size, "c": b"C"}))
    data[1024 : 1024 + lost_bytes] = bytes(lost_bytes)
    (tmp_path / "cad.tar").write_bytes(data)
    with pytest.raises(sl.ManifestError, match="damaged"):
        storage.list_files(str(tmp_path / "cad.tar"))


def test_a_hard_link_to_a_symbolic_link_leads_on_from_its_own_folder(tmp_path):
    archive = write_archive(tmp_path, "tar", {"a/x": b"A", "b/x": b"B"})
    add_links(archive, {"a/soft": "x"})
    add_links(archive, {"a/hard": "a/soft", "b/hard": "./a/soft", "orphan": "absent"}, tarfile.LNKTYPE)
    assert [read(archive / name) for name in ("a/hard", "b/hard")] == [b"A", b"B"]
    assert not storage.is_file(str(archive / "orphan"))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("size", [1 << 50, 1 << 62, 1 << 80])
@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.REGTYPE])
def test_a_huge_size_in_a_tars_header_is_damage(tmp_path, kind, size, first):
    entry = tarfile.TarInfo("b")
    entry.type, entry.size = kind, size
    before = b"" if first else tar_bytes(tmp_path, {"a": b"A"})[:1024]
    (tmp_path / "cad.tar").write_bytes(before + entry.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    with pytest.raises(sl.ManifestError, match="damaged"):
        sl.build_manifest(tmp_path / "cad.tar")


def test_links_that_double_a_folder_again_and_again_are_refused(tmp_path):
    archive = write_archive(tmp_path, "tar", {"60/a.png": b"A"})
    add_links(archive, {f"{level}/{name}": f"../{level + 1}" for level in range(60) for name in "xy"})
    assert len(storage.list_files(f"{archive}/55", recursive=True)) == 32
    with pytest.raises(sl.ManifestError, match="without those links"):
        sl.build_manifest(archive)


def test_links_on_a_disk_are_followed_by_the_same_rule(tmp_path):
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "xy":
            (tmp_path / f"{level}/{name}").symlink_to(f"../{level + 1}")
    (tmp_path / "30").mkdir()
    (tmp_path / "30/a.png").touch()
    (tmp_path / "30/back").symlink_to("../29")
    assert storage.list_files(f"{tmp_path}/29", recursive=True) == ["x/a.png", "y/a.png"]
    with pytest.raises(sl.ManifestError, match="without those links"):
        sl.build_manifest(tmp_path)


@pytest.mark.parametrize("reading", [read, lambda path: storage.read_range(path, 0, 9)])
def test_a_tar_that_is_rewritten_during_a_read_gives_no_other_member(tmp_path, monkeypatch, reading):
    archive, pread = write_archive(tmp_path, "tar", {"a": b"A", "b": b"B"}), storage.access._pread

    def rewrite_first(*arguments):
        monkeypatch.undo()
        os.utime(write_archive(tmp_path, "tar", {"b": b"B", "a": b"A"}), (1, 1))
        return pread(*arguments)

    monkeypatch.setattr(storage.access, "_pread", rewrite_first)
    assert reading(f"{archive}/a") == b"A"


def zip_with_stored_names(folder, names, unicode_paths=None, contents=None):
    """`names` are bytes. By default each member holds its number."""
    members = {}
    for number, name in enumerate(names):
        entry = zipfile.ZipInfo(chr(ord("Q") + number) * len(name))
        if unicode_paths:
            field = struct.pack("<BI", 1, zlib.crc32(name)) + unicode_paths[number].encode()
            entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
        members[entry] = contents[number] if contents else b"%d" % number
    data = write_archive(folder, "stored", members).read_bytes()
    for entry, name in zip(members, names, strict=True):
        data = data.replace(entry.filename.encode(), name)
    (folder / "cad.zip").write_bytes(data)
    return str(folder / "cad.zip")


@pytest.mark.parametrize("encoding, word", [("big5", "上蓋"), ("shift_jis", "ｱ表"), ("gbk", "淺")])
@pytest.mark.parametrize("layouts", [["a/{}.png", "a/{}x.png", "{}/x.png"], ["{}x.png"], ["a\\{}.png", "{}\\x.png"]])
def test_names_of_two_bytes_to_a_character_keep_their_folders(tmp_path, encoding, word, layouts):
    assert word.encode(encoding).endswith(b"\\")
    names = [layout.format(word) for layout in layouts]
    stored, expected = [name.encode(encoding) for name in names], [name.replace("\\", "/") for name in names]
    archive = zip_with_stored_names(tmp_path, stored)
    depths = {read(f"{archive}/{name}"): name.count("/") for name in storage.list_files(archive, recursive=True)}
    assert depths == {b"%d" % number: name.count("/") for number, name in enumerate(expected)}
    archive = zip_with_stored_names(tmp_path, stored, names)
    assert storage.list_files(archive, recursive=True) == sorted(expected)


@pytest.mark.parametrize("encoding, word", [("big5", "上蓋"), ("shift_jis", "ｱ表"), ("gbk", "零件淺")])
def test_pictures_with_garbled_names_pair_and_load(tmp_path, loose, members, encoding, word):
    names = [name.replace("class", word).replace(".png", f"{word}.png").encode(encoding) for name in members]
    df = sl.build_manifest(zip_with_stored_names(tmp_path, names, contents=list(members.values())))
    assert_same(*(list(sl.DataSequence(rows, 6, "val")) for rows in (df, sl.build_manifest(loose))))
