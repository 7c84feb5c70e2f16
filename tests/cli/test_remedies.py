import pytest

from seqloader.cli.parser import build_parser
from seqloader.cli.remedies import with_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            'Pass group="{Part}_*" (3 subjects), or group=None.',
            "Pass --group '{Part}_*' (3 subjects), or --group none.",
        ),
        ('Pass group=["Class", "Part no"].', "Pass --group Class 'Part no'."),
        ("Pass it as group=. Or trust=True.", "Pass it as --group. Or --trust."),
        ("Pass root={'a': 'x', 'b': 'y z'}.", "Pass --root a=x --root 'b=y z'."),
        ("data/seed=3/a.png and seed=3/a.png", "data/seed=3/a.png and seed=3/a.png"),
        ("Pass size=8, or Mask(ignore_id=255).", "Pass size=8, or Mask(ignore_id=255)."),
    ],
)
def test_keywords_become_the_flags_that_the_command_has(message, expected):
    assert with_flags(message, build_parser().parse_args(["split", "m.csv"])) == expected
