import io
import json
import shutil
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ocl_bench.datasets.catalog import add_dataset, notes_on, open_dataset
from ocl_bench.datasets.known import KNOWN_DATASETS
from ocl_bench.datasets.readers import read_any
from ocl_bench.errors import UserError
from ocl_scenarios.lock import read_lock
from own_data import ROWS, load, tree
from support import encoded, noise, real_data, write_files

pytestmark = pytest.mark.usefixtures("empty_home")


def all_pixels(dataset, split):
    return dataset.pixels(split, dataset.labels(split).samples)


def test_every_image_keeps_its_pixels_and_labels(clean):
    stored = set()
    for split in ("train", "test"):
        labels = clean.labels(split)
        assert list(labels.categories) == sorted(labels.categories)
        for d, c, pixels in zip(
            labels.domains, labels.classes, all_pixels(clean, split), strict=True
        ):
            image = pixels.transpose(1, 2, 0).tobytes()
            stored.add((split, labels.domain_names[d], labels.class_names[c], image))
    assert stored == {(*row[:3], row[3].tobytes()) for row in ROWS}


@pytest.mark.parametrize(
    "name_of",
    [
        lambda split, domain, name, i: f"{split}/{domain}/{name}/{99 - i}.png",
        lambda split, domain, name, i: f"{split.title()}/{domain}/{name}/IMG {i}.JPG",
        lambda split, domain, name, i: f"{split.replace('test', 'VAL')}/{domain}/{name}/{i}.png",
        "{domain}/{split}/{name}/{i}.png".format,
        "seg_{split}/{domain}/{name}/{i}.png".format,
        "seg_{split}/seg_{split}/{domain}/{name}/{i}.png".format,
        "{split}/{split}_images/{domain}/{name}/{name}/{i}.png".format,
        "{split}set/{domain}/{name}/{i}.png".format,
        "wrapper/v2/{split}/{domain}/{name}/{i}.png".format,
        lambda split, domain, name, i: f"{split.replace('test', 'Valid')}/{domain}/{name}/{i}.png",
        "{split}/{domain}/{name}/a..{i}.png".format,
        lambda **parts: unicodedata.normalize(
            "NFD", "{split}/{domain}/{name}/{i}.png".format(**parts)
        ),
    ],
    ids=[
        "other order",
        "letter case",
        "val",
        "domain first",
        "seg_train",
        "doubled split",
        "doubled class",
        "trainset",
        "wrapped",
        "valid",
        "dots",
        "macOS accents",
    ],
)
def test_the_same_data_in_another_layout_is_the_same_dataset(tmp_path, clean, name_of):
    root = tree(tmp_path / "other", name_of, "BMP")
    write_files(root, {".DS_Store": b"x", "__MACOSX/a/._1.png": b"x", "README.txt": b"x"})
    other = load(root)
    assert other.header == clean.header
    np.testing.assert_array_equal(all_pixels(other, "train"), all_pixels(clean, "train"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_the_same_dataset(tmp_path, clean, kind):
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path, "clean")
    assert load(archive).header == clean.header


@pytest.mark.parametrize(
    "file", ["data/{}-00000-of-00001.parquet", "default/{}/0000.parquet", "{}/test_tubes.parquet"]
)
def test_parquet_is_the_same_dataset(tmp_path, clean, file):
    names = ["train", "dog", "café"]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    for wanted in ("train", "test"):
        rows = [
            {"image": {"bytes": encoded(pixels)}, "label": names.index(name), "Domain": domain}
            for split, domain, name, pixels in reversed(ROWS)
            if split == wanted
        ]
        path = tmp_path / "parquet" / file.format(wanted)
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), path)
    assert load(tmp_path / "parquet").header == clean.header


def own_table():
    return pa.Table.from_pylist(
        [{"image": encoded(p), "label": n, "domain": d, "split": s} for s, d, n, p in ROWS]
    )


def test_partitioned_parquet_keeps_the_columns_in_its_folders_names(tmp_path, clean):
    pq.write_to_dataset(own_table(), tmp_path / "data", ["split", "domain", "label"])
    assert load(tmp_path / "data").header == clean.header


def test_parquet_beside_class_folders_does_not_take_their_place(tmp_path, clean):
    root = tmp_path / "clean"
    pq.write_table(pa.table({"image": ["0.png"], "label": [1]}), root / "features.parquet")
    assert load(root).header == clean.header
    pq.write_table(own_table().slice(0, 5), root / "sample.parquet")
    with pytest.raises(UserError, match="30 images in class folders, and 5 in Parquet"):
        load(root)


def test_a_stream_is_never_written_over_its_dataset(cli, tmp_path):
    (tmp_path / "data").mkdir()
    pq.write_table(own_table(), "data/all.parquet")
    build = ("stream", "build", "--scenario=dil", "--dataset=data", "--seed=1")
    assert "is part of the dataset" in cli(*build, "--out=data/all.parquet").stderr
    assert [cli(*build, "--out=data/stream.parquet").exit_code for _ in range(2)] == [0, 0]
    assert pq.read_table("data/all.parquet") == own_table()


def test_repeated_images_are_reported(tmp_path):
    copies = {"train/art/café/copy.png": ROWS[0][3], "train/art/dog/copy.png": ROWS[0][3]}
    assert notes_on(load(write_files(tree(tmp_path / "data"), copies))) == (
        "Images that repeat another of their split: 2, 1 of them under another class.",
    )


def test_a_changed_folder_is_imported_anew(tmp_path, clean):
    write_files(tmp_path / "clean", {"train/art/dog/3.png": noise(999)})
    changed = load(tmp_path / "clean").header
    assert changed.train_count == clean.header.train_count
    assert changed.fingerprint != clean.header.fingerprint


def test_without_a_split_a_fifth_is_held_out_and_copies_stay_together(tmp_path):
    files = {
        f"{name}/{i}-{copy}.png": noise(i + offset)
        for name, offset in (("car", 0), ("train", 50))
        for i in range(10)
        for copy in "ab"
    }
    dataset = load(write_files(tmp_path / "data", files))
    assert dataset.header.class_names == ("car", "train")
    assert not dataset.has_domains
    train, test = ({image.tobytes() for image in all_pixels(dataset, s)} for s in ("train", "test"))
    assert (len(train), len(test), train & test) == (16, 4, set())
    assert "every fifth" in notes_on(dataset)[0]


def test_images_of_any_kind_become_upright_rgb_of_one_size(tmp_path):
    def saved(image, format, **options):
        file = io.BytesIO()
        image.save(file, format, **options)
        return file.getvalue()

    sideways = np.zeros((12, 300, 3), np.uint8)
    sideways[:, :150] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise, which takes the left half to the top
    files = {
        "train/cmyk/0.jpg": saved(Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG"),
        "train/deep/0.png": saved(Image.fromarray(np.full((5, 20), 0x4000, np.uint16)), "PNG"),
        "train/grey/0.png": saved(Image.new("L", (7, 7), 90), "PNG"),
        "train/palette/0.gif": saved(Image.new("RGB", (7, 7), (0, 102, 204)).convert("P"), "GIF"),
        "train/turned/0.jpg": saved(Image.fromarray(sideways), "JPEG", exif=exif),
        "test/grey/0.png": saved(Image.new("RGBA", (7, 7), (10, 20, 30, 255)), "PNG"),
    }
    dataset = load(write_files(tmp_path / "data", files))
    pixels = all_pixels(dataset, "train")
    assert pixels.shape == (5, 3, 224, 20)
    np.testing.assert_allclose(
        pixels[:4, :, 0, 0], [[255, 0, 0], [64] * 3, [90] * 3, [0, 102, 204]], atol=2
    )
    np.testing.assert_allclose(pixels[4, 0, [0, -1], -1], [255, 0], atol=2)
    assert "lack of test images: cmyk, deep, palette, turned" in notes_on(dataset)[0]


@pytest.mark.parametrize("ending", ["", ".jpg_large", ".jpg.txt"])
def test_an_image_is_found_under_any_name_but_a_backups(tmp_path, clean, ending):
    root = tree(tmp_path / "other", f"{{split}}/{{domain}}/{{name}}/{{i}}{ending}".format)
    strays = {"train/art/dog/Thumbs.db": b"x", "train/art/dog/3.png.bak": noise(999)}
    assert load(write_files(root, strays)).header == clean.header


def test_what_is_left_out_is_named(tmp_path, clean):
    raw = encoded(noise(999), "TIFF")
    unread = {"train/art/owl/1.HEIC": b"x", "train/art/dog/2.NEF": raw, "train/art/cat.zip": b"x"}
    assert notes_on(load(write_files(tmp_path / "clean", unread))) == (
        "Left out until converted to JPEG or PNG: train/art/dog/2.NEF, train/art/owl/1.HEIC "
        "(2 in all).",
        "Left out until unpacked: train/art/cat.zip (1 in all).",
        "Folders left out, as they hold no images: owl (1 in all).",
    )


@pytest.mark.parametrize(("target", "message"), [("..", "leads back"), ("lost", "leads nowhere")])
def test_a_bad_link_is_named(tmp_path, target, message):
    (tree(tmp_path / "data") / "train" / "link").symlink_to(target)
    with pytest.raises(UserError, match=f"train.link {message}"):
        load(tmp_path / "data")


def test_a_spare_split_is_named(tmp_path, clean):
    spare = load(write_files(tmp_path / "clean", {"val/art/dog/0.png": noise(999)}))
    assert spare.header.fingerprint == clean.header.fingerprint
    assert notes_on(spare) == ("The source's 'val' split is not used.",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/art/dog/bad.png": b"text"}, "bad.png is not an image"),
        ({"train/art/dog/cut.png": encoded(noise(1))[:90]}, "Cannot read the image .*cut.png"),
        ({"train/art/stray.png": noise(1)}, "stray.png is 2 folders deep"),
        ({"extra/art/dog/0.png": noise(1)}, "extra, test, train are not one for each split"),
        ({"test/art/Dog/0.png": noise(1)}, "'Dog' and 'dog' differ only in letter case"),
        ({"x.parquet": b"text"}, "x.parquet is not a Parquet file"),
    ],
)
def test_a_fault_is_named_and_leaves_no_store(tmp_path, empty_home, files, message):
    with pytest.raises(UserError, match=message):
        add_dataset("mine", write_files(tree(tmp_path / "data"), files))
    assert [file.name for file in empty_home.rglob("*.*") if file.suffix != ".lock"] == []


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no images"),
        (["0.png"], "not in class folders"),
        (["train/0.png", "test/0.png"], "have no class folders"),
        (["cat/0.png"], "two classes or more"),
        (["cat/0.png", "dog/0.png"], "No class has both .* Training has cat, dog"),
    ],
)
def test_a_tree_that_is_no_dataset_is_explained(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        load(write_files(tmp_path / "data", {n: noise(0) if "png" in n else b"x" for n in names}))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": b"", "target": 1}, "needs a column named .* It has: image, target"),
        ({"image": b"", "label": -1}, "row 1, has no label"),
        ({"image": "a.png", "label": "cat"}, "does not hold an image file's bytes"),
        ({"image": b"", "label": "cat", "split": "other"}, "the split 'other'"),
        ({"image": b"", "label": [0, 1]}, "one name or whole number for each image"),
        ({"image": b"", "label": 0.5}, "one name or whole number for each image"),
    ],
)
def test_a_parquet_fault_is_named(tmp_path, row, message):
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "data.parquet")
    with pytest.raises(UserError, match=message):
        load(tmp_path / "data.parquet")


def test_a_parquet_file_of_no_known_split_is_never_trained_on(tmp_path):
    def write(name, seed):
        rows = [{"image": encoded(noise(seed + i)), "label": i} for i in range(2)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data" / f"{name}-0.parquet")

    (tmp_path / "data").mkdir()
    for seed, name in enumerate(["train", "test", "dev"]):
        write(name, 10 * seed)
    header = load(tmp_path / "data").header
    assert (header.train_count, header.notes) == (2, ("The source's 'dev' split is not used.",))
    write("extra", 50)
    with pytest.raises(UserError, match=r"extra-0\.parquet names no split"):
        load(tmp_path / "data")


def test_images_shared_by_train_and_test_are_reported(tmp_path):
    root = write_files(tree(tmp_path / "data"), {"test/art/dog/copy.png": ROWS[0][3]})
    assert notes_on(load(root)) == ("Test images that are also training images: 1.",)


def test_a_domain_may_mention_a_split(tmp_path):
    files = {
        f"{d}/{c}/{i}.png": noise(i)
        for d in ("port", "train station")
        for c in "ab"
        for i in range(5)
    }
    assert load(write_files(tmp_path / "data", files)).header.domain_names == (
        "port",
        "train station",
    )


def test_other_data_never_displaces_a_stored_dataset_unasked(tmp_path, colours):
    root = tree(tmp_path / "data")
    first = add_dataset("mine", root).header
    assert add_dataset("mine", root).header == first
    with pytest.raises(UserError, match="--replace"):
        add_dataset("mine", colours)
    assert open_dataset("mine").header == first
    assert add_dataset("mine", colours, replace=True).header.train_count == 120


def test_the_embedded_dataset_is_balanced_and_unchanged():
    dataset = open_dataset("fashion_styles")
    assert notes_on(dataset) == ()
    assert list(np.bincount(dataset.labels("train").categories)) == [25] * 40
    assert list(np.bincount(dataset.labels("test").categories)) == [5] * 40
    images = np.concatenate([all_pixels(dataset, "train"), all_pixels(dataset, "test")])
    assert len({image.tobytes() for image in images}) == 1200


@pytest.mark.full
def test_real_cifar100_is_one_dataset_as_parquet_and_as_folders(tmp_path):
    (tmp_path / "copy").mkdir()
    for file in real_data("cifar100").iterdir():
        (tmp_path / "copy" / file.name).symlink_to(file)
    rows = enumerate(read_any(tmp_path / "copy"))
    write_files(tmp_path / "tree", {f"{s.split}/{s.class_name}/{i}.png": s.image for i, s in rows})
    for dataset in (load(tmp_path / "copy"), load(tmp_path / "tree")):
        assert dataset.name == "cifar100"
        assert dataset.header.fingerprint == KNOWN_DATASETS["cifar100"].fingerprint
        locked = read_lock().dataset(dataset.header.fingerprint)
        assert list(locked.drifted(dataset.labels("train"))) == []


def test_large_images_keep_their_labels_across_threads(tmp_path):
    files = {f"c{i % 7}/{i}.png": np.full((70, 70, 3), i, np.uint8) for i in range(140)}
    dataset = load(write_files(tmp_path / "data", files))
    levels = {split: all_pixels(dataset, split)[:, 0, 0, 0] for split in ("train", "test")}
    assert sorted([*levels["train"], *levels["test"]]) == list(range(140))
    assert list(levels["train"] % 7) == list(dataset.labels("train").classes)


def test_reduced_pacs_is_marked_as_not_the_official():
    dataset = load(real_data("pacs96.zip"))
    assert dataset.header.domain_names == ("art_painting", "cartoon", "photo", "sketch")
    assert notes_on(dataset)[0] == "This is not the official PACS: its images are 96 × 96 pixels."
