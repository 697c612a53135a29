"""Class names that a text encoder cannot tell apart."""

import pytest

from support import noise, write_files

LONG = "very " * 45  # with its template, it fits into 77 tokens once but not twice


@pytest.mark.parametrize(
    ("names", "settings", "count"),
    [
        (["sea_lion", "sea lion", "cat"], [], 2),
        (["sea_lion", "sea lion", "cat"], ["method.keep_underscores=true"], 0),
        ([LONG + end for end in ("cat", "dog", "fox")], [], 0),
        ([LONG + end for end in ("cat", "dog", "fox")], [f"method.template={LONG}{{}}"], 3),
    ],
)
def test_classes_with_one_prompt_are_named(experiment, tmp_path, capsys, names, settings, count):
    files = [f"{name}/{number}.png" for name in names for number in range(10)]
    data = write_files(tmp_path / "data", {file: noise(n) for n, file in enumerate(files)})
    experiment("continual_clip", *settings, dataset=str(data))
    warnings = [line for line in capsys.readouterr().err.splitlines() if "their prompt" in line]
    assert [line.split()[1] for line in warnings] == ([str(count)] if count else [])
