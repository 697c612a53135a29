"""Labels in metadata files and text lists, and labels that share a name."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ocl_bench.errors import UserError
from own_data import ROWS, load, tree
from support import encoded, noise, write_files

pytestmark = pytest.mark.usefixtures("empty_home")

NUMBERS = {"café": 2, "dog": 0, "train": 1}
CLASS_FOLDERS = "images/{domain}/{name}/my {i}.png"


def lines(template, wanted=None):
    return "".join(
        template.format(split=split, domain=domain, name=name, number=NUMBERS[name], i=i) + "\n"
        for i, (split, domain, name, _) in enumerate(ROWS)
        if wanted in (None, split)
    ).encode()


def listed(root, template, name="{}.txt"):
    return write_files(root, {name.format(s): lines(template, s) for s in ("train", "test")})


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_metadata_labels_the_images_in_shard_folders(tmp_path, clean, kind):
    root = tree(tmp_path / "data", lambda split, i, **_: f"{split}/00{i % 2}/{i}.png")
    for wanted in ("train", "test"):
        frame = pd.DataFrame(
            {"file_name": f"00{i % 2}/{i}.png", "label": name, "domain": domain, "size": [8, 8]}
            for i, (split, domain, name, _) in enumerate(ROWS)
            if split == wanted
        )
        if kind == "jsonl":
            frame.to_json(root / wanted / "metadata.jsonl", orient="records", lines=True)
        else:
            getattr(frame, f"to_{kind}")(root / wanted / f"metadata.{kind}")
    assert load(root).header == clean.header


@pytest.mark.parametrize(
    ("template", "name"),
    [
        (CLASS_FOLDERS + " {number}", "{}.txt"),
        (CLASS_FOLDERS + "  {name} \r", "{}_list.txt"),
        (CLASS_FOLDERS + "\t{number}", "{}list.txt"),
        (CLASS_FOLDERS, "{}Images.txt"),
        (f'"{CLASS_FOLDERS}" {{number}}\n', "meta/{}.txt"),
        ("{domain}\\{name}\\my {i}.png {number}", "meta/{}.txt"),
    ],
)
def test_lists_give_the_split_and_class_folders_the_names(tmp_path, clean, template, name):
    root = listed(tree(tmp_path / "data", CLASS_FOLDERS.format), template, name)
    assert load(root).header == clean.header


@pytest.mark.parametrize(
    ("label", "names"), [("number", "012"), ("name", ("café", "dog", "train"))]
)
def test_lists_label_flat_folders(tmp_path, label, names):
    root = listed(tree(tmp_path / "data", "{split}/{i}.png".format), f"{{i}}.png {{{label}}}")
    header = load(root).header
    assert (header.class_names, header.test_count, header.notes) == (tuple(names), 12, ())


def test_nested_shard_folders_are_no_domains(tmp_path):
    root = tree(tmp_path / "data", "{domain}/00/{i}.png".format)
    header = load(listed(root, "{domain}/00/{i}.png {name}")).header
    assert (header.class_names, header.domain_names) == (tuple(NUMBERS), ("",))


def test_json_lines_under_any_name_label_a_flat_folder(tmp_path, clean):
    row = '{{"path": "{i}.png", "label": "{name}", "Domain": "{domain}", "split": "{split}"}}\r'
    root = write_files(tree(tmp_path / "data", "{i}.png".format), {"all.jsonl": lines(row)})
    assert load(root).header == load(root / "all.jsonl").header == clean.header


def test_images_that_the_lists_omit_are_named(tmp_path, clean):
    root = listed(tree(tmp_path / "data", CLASS_FOLDERS.format), CLASS_FOLDERS + " {number}")
    header = load(write_files(root, {"images/art/dog/x.png": noise(999)})).header
    assert header.fingerprint == clean.header.fingerprint
    assert "no label file lists them: images/art/dog/x.png" in header.notes[0]


WHOLE = lines("{split}/{domain}/{name}/{i}.png {number}")


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": b"train/art/dog/3.png 0\n"},
        {"train.txt": lines("/elsewhere/{i}.png {number}")},
        {"train.txt": b"epoch 1\nepoch 2\nsaved loss.png\n"},
        {"art_test.txt": WHOLE, "art_train.txt": WHOLE},
        {"metadata.jsonl": lines('{{"file_name": "{i}.png", "text": "a {name}"}}')},
        {"labels.json": lines("{i}.png")},
        {"labels.xlsx": b""},
    ],
    ids=["some", "stale", "log", "overlapping", "captions", "JSON", "workbook"],
)
def test_a_file_that_is_not_used_is_named(tmp_path, clean, files):
    header = load(write_files(tmp_path / "clean", files)).header
    assert header.fingerprint == clean.header.fingerprint
    assert f"give its path: {', '.join(files)}" in header.notes[0]


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("train.txt", b"lost.png 1", "line 31, names lost.png, and there is no such file"),
        ("train.txt", b"a.png 1 0", "line 31, must be an image's path and one label"),
        ("train.txt", b"a.png\tdog\tart", "line 31, must be an image's path and one label"),
        ("train.txt", b"\xe9.png 1", "not UTF-8 text"),
        ("metadata.jsonl", b'{"file_name": "a.png",', "line 31, is not one whole JSON object"),
        ("metadata.jsonl", b'{"file_name": "a.png", "label": NaN}', "line 31, has no label"),
        ("metadata.jsonl", b'{"file_name": "a.png", "label": [1]}', "line 31, has several values"),
    ],
)
def test_a_fault_in_a_label_file_is_named_and_the_folders_do_not_step_in(
    tmp_path, name, line, message
):
    as_json = '{{"file_name": "{split}/{domain}/{name}/{i}.png", "label": {number}}}'
    root = tree(tmp_path / "data")
    content = (WHOLE if name == "train.txt" else lines(as_json)) + line
    with pytest.raises(UserError, match=message):
        load(write_files(root, {name: content, "a.png": noise(0)}))


def test_a_split_in_a_list_is_not_taken_for_part_of_the_label(tmp_path):
    files = {"all.txt": lines("{split}/{domain}/{name}/{i}.png {name} {split}")}
    with pytest.raises(UserError, match="end in a split"):
        load(write_files(tree(tmp_path / "data"), files) / "all.txt")


def labelled(root, files):
    """CSVs from (label, class) pairs, each with an image of its own."""
    for name, pairs in files.items():
        images = {f"{name}{i}.png": noise(len(name) * 10 + i) for i in range(len(pairs))}
        rows = "".join(f"{image},{pair}\n" for image, pair in zip(images, pairs, strict=True))
        write_files(root, images | {f"{name}.csv": f"path,label,class\n{rows}".encode()})
    return load(root).header


def test_a_coarser_column_of_names_merges_no_labels(tmp_path):
    files = {"train": ["0,bird", "1,dog", "2,bird"], "test": ["1,dog", "2,bird"]}
    header = labelled(tmp_path / "data", files)
    assert header.class_names == ("bird (0)", "bird (2)", "dog")
    assert (
        header.notes[0] == "Labels that share a name keep their number after it: bird (1 in all)."
    )


def test_files_may_number_the_same_names_differently(tmp_path):
    files = {"train": ["0,bird", "1,dog"], "test": ["1,bird", "0,dog"]}
    assert labelled(tmp_path / "data", files).class_names == ("bird", "dog")


def test_a_name_that_parquet_repeats_merges_no_labels(tmp_path):
    features = {"label": {"names": ["crane", "dog", "crane"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (tmp_path / "data").mkdir()
    for label in range(3):  # no shard has both cranes
        rows = [{"image": encoded(noise(5 * label + i)), "label": label} for i in range(5)]
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), f"{tmp_path}/data/{label}.pq")
    assert load(tmp_path / "data").header.class_names == ("crane (0)", "crane (2)", "dog")


@pytest.mark.parametrize("given", ["lists", "lists/train.txt"])
def test_a_changed_image_of_a_list_is_noticed(tmp_path, given):
    images = tree(tmp_path / "images", "{i}.png".format)
    write_files(tmp_path, {"lists/train.txt": lines("../images/{i}.png {name}")})
    before = load(tmp_path / given).header.fingerprint
    write_files(images, {"3.png": noise(999)})
    assert load(tmp_path / given).header.fingerprint != before
