import unicodedata

import pytest

from ocl_bench.datasets.catalog import notes_on
from ocl_bench.errors import UserError
from own_data import ROWS, files_of, load, tree
from support import noise, write_files, zipped

pytestmark = pytest.mark.usefixtures("empty_home")

HEADER = "path,label,domain,split\n"
LINES = [f"my images/é {i}.png,{name},{d},{split}\n" for i, (split, d, name, _) in enumerate(ROWS)]
CSV = HEADER + "".join(LINES)
NUMBERED = (
    CSV.replace("png,café", "png,0").replace("png,dog", "png,1").replace("png,train", "png,2")
)


@pytest.fixture
def folder(tmp_path):
    return tree(tmp_path / "data", "my images/é {i}.png".format)


def saved(folder, text, name="labels.csv"):
    return write_files(folder, {name: text if isinstance(text, bytes) else text.encode()}) / name


def each_row(change, text=CSV):
    return "".join(change(line.split(",")) + "\n" for line in text.splitlines())


SPELLINGS = {
    "clean": CSV,
    "byte order mark": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old Mac": CSV.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", " , "),
    "title": '"Labels, second round",,,\n,,,\n' + CSV,
    "empty rows": CSV.replace("\n", "\n,,,\n\n"),
    "empty columns": each_row(lambda cells: ",".join(["", *cells, "", ""])),
    "quotes": each_row(lambda cells: ";".join(f'"{cell}"' for cell in cells)),
    "other order": each_row(lambda cells: ",".join([*cells[::-1], '"a, b\nc"'])),
    "other titles": "File Name,CLASS,Domain,Split\n" + "".join(reversed(LINES)),
    "other title for the split": CSV.replace("split", "Subset"),
    "numbers beside names": each_row(lambda cells: ",".join([*cells, str(len(cells[1]))]))
    .replace("label", "class_name")
    .replace("split,5", "split,label"),
    "formatted numbers": each_row(lambda cells: ",".join([*cells, f'"{len(cells[1])},000.0"']))
    .replace("label", "class_name")
    .replace('"5,000.0"', "label", 1),
    "split's case": CSV.replace(",test\n", ",Valid\n").replace(",train\n", ",TRAIN\n"),
    "backslashes": CSV.replace("my images/", ".\\my images\\"),
    "macOS accents": unicodedata.normalize("NFD", CSV),
    "pasted together": HEADER + "".join(LINES[:9]) + HEADER + "".join(LINES[9:]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_csv_as_people_save_it_equals_the_folders(folder, clean, spelling):
    assert load(saved(folder, SPELLINGS[spelling])).header == clean.header


def test_the_csvs_folder_or_its_archive_will_do(folder, clean, tmp_path):
    for split in ("train", "test"):
        lines = (line.rpartition(",")[0] + "\n" for line in LINES if line.endswith(f"{split}\n"))
        saved(folder, "path,label,domain\n" + "".join(lines), f"{split.title()}.CSV")
    saved(folder, "id,score\n1,2\n", "other.csv")
    files = {f"data/{f.relative_to(folder)}": f.read_bytes() for f in folder.rglob("*.*")}
    assert load(saved(tmp_path, zipped(files), "data.zip")).header == clean.header
    write_files(folder, {"my images/extra.png": noise(999)})
    assert notes_on(load(folder)) == (
        "Left out, as no label file lists them: my images/extra.png (1 in all).",
    )


def test_two_columns_need_no_header_and_labels_stay_text(folder):
    rows = "".join(f"{folder}/my images/é {i}.png,{['NA', '007', '7'][i % 3]}\n" for i in range(30))
    headers = [load(saved(folder, text)).header for text in (rows, HEADER + rows)]
    assert headers[0] == headers[1]
    assert (headers[0].class_names, headers[0].test_count) == (("007", "7", "NA"), 6)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ntrain/art/dog/3.png,cat\n",
        "test/art/dog/20.png,0\ntest/art/dog/21.png,1\n",
        "Path,Category\ntrain/art/dog/3.png,cat\n",
        "path,label\ntrain/art/café/0.png,cat\n".encode("cp1252"),
        "path,label\n"
        + "".join(f"{f},{['dog', 'café'][i % 2]}\n" for i, f in enumerate(files_of())),
    ],
    ids=["some", "no header", "other titles", "unreadable", "predictions"],
)
def test_a_csv_beside_class_folders_is_named_and_not_used(tmp_path, clean, text):
    saved(tmp_path / "clean", text)
    dataset = load(tmp_path / "clean")
    assert dataset.header.fingerprint == clean.header.fingerprint
    assert "give its path: labels.csv" in notes_on(dataset)[0]


def test_folders_that_mix_a_csvs_labels_are_not_taken_for_classes(tmp_path, clean):
    root = tree(tmp_path / "parts", lambda i, **_: f"part{i % 2}/{i}.png")
    lines = (line.replace("my images/é ", f"part{i % 2}/") for i, line in enumerate(LINES))
    saved(root, HEADER + "".join(lines))
    with pytest.raises(UserError, match=r"part0, part1 .* or those in labels\.csv"):
        load(root)
    assert load(root / "labels.csv").header == clean.header


def test_a_split_in_the_paths_is_kept(tmp_path, clean):
    rows = (f"{file},{row[2]},{row[1]}\n" for file, row in zip(files_of(), ROWS, strict=True))
    file = saved(tmp_path / "clean", "path,label,domain\n" + "".join(rows))
    assert load(file).header == clean.header


def test_a_list_of_images_without_labels_is_named(folder):
    saved(folder, CSV)
    saved(folder, "path,Category\nmy images/é 3.png,dog\n", "test.csv")
    assert "columns path and label: test.csv" in notes_on(load(folder))[0]


def test_a_changed_image_of_a_csv_is_noticed(folder, clean):
    file = saved(folder, CSV)
    load(file)
    write_files(folder, {"my images/é 3.png": noise(999)})
    assert load(file).header.fingerprint != clean.header.fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.encode("cp1252"), "not UTF-8 text. Save it as 'CSV UTF-8'"),
        (CSV.encode("utf-16"), "not UTF-8 text"),
        ("", "needs a header row"),
        ("".join(LINES), "needs a header row that names the columns path and label"),
        (CSV.replace("label", "kind"), "It starts with: path,kind,domain,split"),
        (HEADER, "lists no images"),
        (CSV.replace("domain", "Label"), "two columns named label"),
        (
            CSV.replace("é 3.png", "lost.png"),
            "line 5, names my images/lost.png, and there is no such",
        ),
        (CSV.replace("3.png,dog", "3.png,", 1), "line 5, has no label"),
        (CSV.replace("3.png,dog", "3.png,dog, big", 1), "line 5, has more cells"),
        (CSV.replace("3.png,dog", '3.png,"dog', 1), "stray quote after line 4"),
        (CSV.replace("3.png,dog", "3.png,Dog", 1), "'Dog' and 'dog' differ only in letter case"),
        (CSV.replace("3.png,dog", "3.png,dog\u200b", 1), r"'dog' and 'dog\\u200b' differ only"),
        (CSV.replace("dog", "a dog").replace("a dog", "a\xa0dog", 1), "differ only in letter case"),
        (NUMBERED.replace("3.png,1", "3.png,1.0", 1), r"'1' and '1\.0' differ only"),
        (NUMBERED.replace("3.png,1", "3.png,NaN", 1), "line 5, has no label"),
        (CSV.replace("3.png,dog", "3.png,#N/A", 1), "line 5, has no label"),
        (CSV.replace("3.png,dog,art", "3.png,dog,", 1), "line 5, has no domain"),
        (CSV.replace("3.png,dog,art,train", "3.png,dog,art,", 1), "line 5, has no split"),
        (CSV.replace(",test\n", ",0\n"), "line 20, has the split '0'"),
        (CSV + ",dog,art,train\n", "line 32, has no path"),
        (CSV + LINES[0].replace("café", "dog"), "line 32, repeats the image of line 2"),
    ],
    ids=lambda value: f"{value[-16:]!a}",
)
def test_a_fault_is_named_with_its_line(folder, text, message):
    with pytest.raises(UserError, match=message):
        load(saved(folder, text))


def test_a_workbook_is_to_be_saved_as_csv(folder):
    with pytest.raises(UserError, match="is a spreadsheet"):
        load(saved(folder, zipped({"xl/workbook.xml": b""}), "labels.xlsx"))
