import ast
import re

import pytest

import seqloader as sl


def suggested(folder, forms):
    for form in forms:
        for number in range(3):
            path = folder / form.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    with pytest.raises(sl.ManifestError) as caught:
        sl.build_manifest(folder)
    if found := re.search(r"patterns=(\{.*\})", str(caught.value)):
        return list(ast.literal_eval(found[1]).values())
    return []


@pytest.mark.parametrize(
    "forms",
    [
        ("train/{}.jpg", "val/{}.jpg"),
        ("cats/{}.jpg", "dogs/{}.jpg"),
        ("with_mask/{}.jpg", "images_without_mask/{}.jpg"),
        ("train_images/{}.jpg", "val_masks/{}.png"),
        ("images/train/{}.jpg", "images/val/{}.jpg"),
        ("A/{}.jpg", "GT/{}.png"),
    ],
)
def test_equal_numbers_alone_suggest_nothing(tmp_path, forms):
    assert suggested(tmp_path, forms) == []


@pytest.mark.parametrize(
    ("forms", "patterns"),
    [
        (("Ground_Truth/{}.png", "Training_Images/{}.jpg"), ["Training_Images/{Name}.*", "Ground_Truth/{Name}.*"]),
        (("cat_{}.jpg", "dog_{}.jpg"), ["{Name}.*"]),
        (("train/cats/a{}.jpg", "val/dogs/b{}.jpg"), ["{Split}/{Class}/{Name}.*"]),
        (
            ("train/img/{}.jpg", "train/gt/{}.png", "val/img/{}.jpg", "val/gt/{}.png"),
            ["{Split}/img/{Name}.*", "{Split}/gt/{Name}.*"],
        ),
    ],
)
def test_names_settle_the_roles(tmp_path, forms, patterns):
    assert suggested(tmp_path, forms) == patterns
