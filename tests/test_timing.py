"""`seqloader bench` on bad data. The tests of the commands cover its figures."""

from PIL import Image

from seqloader.cli import main


def test_a_damaged_file_is_named_with_its_row(tmp_path, capsys):
    paths = [tmp_path / f"{row}.png" for row in range(3)]
    for path in paths:
        Image.effect_noise((32, 32), 50).save(path)
    paths[1].write_bytes(paths[1].read_bytes()[:100])
    (tmp_path / "photos.csv").write_text("\n".join(["Photo", *map(str, paths)]))
    assert main(["bench", str(tmp_path / "photos.csv")]) == 2
    assert f"Row 1, column 'Photo': {paths[1]} is cut off" in capsys.readouterr().err
