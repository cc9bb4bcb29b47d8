"""The example that trains a classifier in NumPy."""

import re
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "scripts" / "train_classifier.py"


def test_the_loss_falls_and_new_waves_are_recognised(capsys):
    runpy.run_path(str(SCRIPT), run_name="__main__")
    report = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"loss (\S+)", report))
    assert last < first / 10
    assert float(re.search(r"accuracy .*: (\S+)%", report)[1]) > 95
