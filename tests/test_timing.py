"""What `seqloader bench` compares."""

import pandas as pd
from PIL import Image

import seqloader as sl
from seqloader import timing


def test_the_trial_of_fast_resizing_decodes_photos_at_a_reduced_scale(tmp_path, monkeypatch):
    path = str(tmp_path / "photo.jpg")
    Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), 30).save(path)
    pictures = []

    def note_picture(loader):
        pictures.append(loader.load(next(loader.loop())).result[0][0].copy())
        loader.close()
        return 1.0

    monkeypatch.setattr(timing, "_rate", note_picture)
    field = sl.Image("Photo")
    timing.time_loading(pd.DataFrame({"Photo": [path]}), [field], 32, [], 1)

    fast, auto = (sl.load_image(path, size=32, resize=how) for how in ("fast", "auto"))
    assert (fast != auto).any()
    assert sum((picture == fast).all() for picture in pictures) == 1
    assert repr(field) == "Image('Photo')"
