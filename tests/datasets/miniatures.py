"""Each official download in miniature, under its real file names, with the rows it must give."""

import gzip
import hashlib
import io
import json
import struct
from functools import partial

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import torch
from torchvision.datasets import SVHN, Flowers102

from support import encoded, tarred, zipped

SPLITS = ("train", "test")


class Rows(list):
    """The expected (grey level, split, domain, class). A level identifies an image."""

    def pixels(self, split, name, domain="", size=(12, 12)):
        self.append((4 * len(self), split, domain, name))
        return np.full((*size, 3), self[-1][0], np.uint8)

    def jpeg(self, *row):
        return encoded(self.pixels(*row), "JPEG")


STRAY = encoded(np.full((12, 12, 3), 255, np.uint8), "JPEG")


def text(*lines, end="\n"):
    return "".join(line + end for line in lines).encode()


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def mat(**arrays):
    return written(partial(scipy.io.savemat, mdict=arrays))


def parquet(rows, names):
    features = {"info": {"features": {"label": {"names": names}}}}
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(features)})
    return written(partial(pq.write_table, table))


def shards(rows, names, counts, domain=None):
    """As the `datasets` library uploads them. Without a test split, ours takes some."""
    files = {}
    for split, count in counts.items():
        for shard in range(count):
            cells = []
            for label in [shard % 2] if count > 2 else [0, 1]:
                for _ in range(5 if domain else 1):
                    image = rows.jpeg(None if domain else split, names[label], domain or "")
                    cell = {"image": {"bytes": image, "path": "0.jpg"}, "label": label}
                    cells.append(cell | ({"domain": domain} if domain else {}))
            files[f"{split}-{shard:05}-of-{count:05}.parquet"] = parquet(cells, names)
    return files


def tiny_imagenet(rows, _):
    classes = {"n02124075": "Egyptian cat", "n01443537": "goldfish"}
    files = {
        "wnids.txt": text(*classes),
        "words.txt": b"n00001740\tentity\nn01443537\tgoldfish, Carassius auratus\n"
        b"n02124075\tEgyptian cat",
        "val/val_annotations.txt": text(
            *(f"val_{i}.JPEG\t{wnid}\t0\t32\t44\t62" for i, wnid in enumerate(classes))
        ),
        "test/images/test_0.JPEG": STRAY,
    }
    for i, (wnid, name) in enumerate(classes.items()):
        files[f"train/{wnid}/{wnid}_boxes.txt"] = b"x"
        files[f"train/{wnid}/images/{wnid}_0.JPEG"] = rows.jpeg("train", name)
        files[f"val/images/val_{i}.JPEG"] = rows.jpeg("test", name)
    return {"tiny-imagenet-200.zip": zipped(under("tiny-imagenet-200", files))}


def imagenet_r(rows, _):
    classes = {"n01443537": "goldfish", "n01484850": "great_white_shark"}
    files = {"README.txt": text("Some prose.", "", *map(" ".join, classes.items()))}
    for wnid, name in classes.items():
        for i in range(5):
            wide = rows.pixels(None, name, size=(64, 200))
            wide[:, :60] = wide[:, -60:] = wide[:2] = 255  # all outside the central crop
            files[f"{wnid}/sketch_{i}.jpg"] = wide
    return {"imagenet-r.tar": tarred(under("imagenet-r", files), "w")}


def caltech101(rows, _):
    files = {"BACKGROUND_Google/tmp": STRAY, "Faces_easy/image_0001.jpg": STRAY}
    for name in ("accordion", "Faces"):
        files |= {f"{name}/image_{i:04}.jpg": rows.jpeg(None, name) for i in range(1, 6)}
    outer = {
        "__MACOSX/caltech-101/._101_ObjectCategories.tar.gz": b"x",
        "caltech-101/Annotations.tar": b"x",
        "caltech-101/101_ObjectCategories.tar.gz": tarred(under("101_ObjectCategories", files)),
    }
    return {"caltech-101.zip": zipped(outer)}


def eurosat(rows, _):
    files = {
        f"2750/{folder}/{folder}_{i}.jpg": rows.jpeg(None, name)
        for folder, name in {"AnnualCrop": "annual crop land", "SeaLake": "sea or lake"}.items()
        for i in range(1, 6)
    }
    return {"EuroSAT.zip": zipped(files)}


def cifar10(rows, _):
    return shards(rows, ["airplane", "automobile"], {"train": 1, "test": 1})


def sun397(rows, _):
    return shards(rows, ["abbey", "church outdoor"], {"train": 18, "test": 18})


def sun397_by_hand(rows, _):
    files = {"SUN397/a/abbey/unlisted.jpg": STRAY}
    classes = {"/a/abbey": "abbey", "/c/car_interior/backseat": "car interior backseat"}
    for split, listing in zip(SPLITS, ("Training_01.txt", "Testing_01.txt"), strict=True):
        files[f"Partitions/{listing}"] = text(*(f"{path}/sun_{split}.jpg" for path in classes))
        for path, name in classes.items():
            files[f"SUN397{path}/sun_{split}.jpg"] = rows.jpeg(split, name)
    return files


def cub200(rows, _):
    classes = {"001.Black_footed_Albatross": "Black_footed_Albatross", "017.Cardinal": "Cardinal"}
    images = [(f"{f}/{s}.jpg", s, name) for s in SPLITS for f, name in classes.items()]
    flags = [f"{i} {int(split == 'train')}" for i, (_, split, _) in enumerate(images, 1)]
    files = {f"images/{path}": rows.jpeg(split, name) for path, split, name in images} | {
        "images.txt": text(*(f"{i} {path}" for i, (path, *_) in enumerate(images, 1))),
        "train_test_split.txt": text(*reversed(flags)),
    }
    return {"CUB_200_2011.tgz": tarred(under("CUB_200_2011", files) | {"attributes.txt": b"x"})}


CARS = ["Ram C/V Cargo Van Minivan 2012", "AM General Hummer SUV 2000"]


def stanford_cars(rows, _):
    return shards(rows, CARS, {"train": 2, "test": 2})


def stanford_cars_by_hand(rows, _):
    labels = np.array([("1.jpg", 2), ("2.jpg", 1)], [("fname", object), ("class", object)])
    files = {
        "devkit/cars_meta.mat": mat(class_names=np.array(CARS, object)),
        "devkit/cars_train_annos.mat": mat(annotations=labels),
        "cars_test_annos_withlabels.mat": mat(annotations=labels),
    }
    return files | {
        f"cars_{split}/{file}": rows.jpeg(split, CARS[label - 1])
        for split in SPLITS
        for file, label in labels
    }


def fgvc_aircraft(rows, _):
    names = ["Cessna 172", "F/A-18"]
    files = {"variants.txt": text(*names)}
    for s, (split, listing) in enumerate(zip(SPLITS, ("trainval", "test"), strict=True)):
        listed = {f"00000{s}{i}": name for i, name in enumerate(names)}
        files[f"images_variant_{listing}.txt"] = text(*map(" ".join, listed.items()))
        files |= {f"images/{id}.jpg": rows.jpeg(split, name) for id, name in listed.items()}
    return {"fgvc-aircraft-2013b.tar.gz": tarred(under("fgvc-aircraft-2013b/data", files))}


def flowers102(rows, monkeypatch):
    names = ["pink primrose", "pink-yellow dahlia"] * 3
    splits = ["test"] * 2 + ["train"] * 4
    images = {f"jpg/image_{i + 1:05}.jpg": rows.jpeg(splits[i], names[i]) for i in range(6)}
    files = {
        "imagelabels.mat": mat(labels=np.array([1, 60] * 3, np.uint8)),
        "setid.mat": mat(tstid=[1, 2], valid=[3, 4], trnid=[5, 6]),
    }
    for key, (name, content) in zip(("label", "setid"), files.items(), strict=True):
        monkeypatch.setitem(Flowers102._file_dict, key, (name, hashlib.md5(content).hexdigest()))
    return files | {"102flowers.tgz": tarred(images)}


def oxford_pets(rows, _):
    breeds = {
        "Abyssinian": "Abyssinian",
        "american_bulldog": "American Bulldog",
        "Bengal": "Bengal",
    }
    images, lists = {"Abyssinian_100.mat": b"x", "Bengal_9.jpg": STRAY}, {}
    for s, (split, listing) in enumerate(zip(SPLITS, ("trainval", "test"), strict=True)):
        lists[f"{listing}.txt"] = text(*(f"{b}_{s} {i} 1 1" for i, b in enumerate(breeds, 1)))
        for breed, name in breeds.items():
            images[f"{breed}_{s}.jpg"] = encoded(rows.pixels(split, name), "GIF")
    return {
        "images.tar.gz": tarred(under("images", images)),
        "annotations.tar.gz": tarred(under("annotations", lists), "w"),
    }


def food101(rows, _):
    files, names = {}, ["waffles", "apple_pie"]
    for split in SPLITS:
        files[f"meta/{split}.json"] = json.dumps({n: [f"{n}/{split}"] for n in names}).encode()
        files |= {f"images/{name}/{split}.jpg": rows.jpeg(split, name) for name in names}
    return {"food-101.tar.gz": tarred(under("food-101", files))}


def clear100(rows, _):
    archives = {}
    for split, top in zip(SPLITS, ("train_image_only", "test"), strict=True):
        files = {"0/bus/0.jpg": STRAY, "1/BACKGROUND/0.jpg": STRAY}
        for bucket, year in enumerate(range(2005, 2015), 1):
            for name in ("bus", "watch"):
                files[f"{bucket}/{name}/0.jpg"] = rows.jpeg(split, name, str(year))
        archive = f"clear100-{top.replace('_', '-')}.zip"
        archives[archive] = zipped(under(f"{top}/labeled_images", files))
    return archives


def pacs(rows, _):
    return shards(rows, ["dog", "elephant"], {"train": 1}, "photo")


def office_home(rows, _):
    return shards(rows, ["Alarm_Clock", "TV"], {"train": 3}, "Real World")


def domainnet(rows, _):
    files = {}
    for domain in ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"):
        images = {f"{domain}/axe/unlisted.jpg": STRAY}
        for split in SPLITS:
            names = ["axe"] if (domain, split) == ("painting", "train") else ["axe", "t-shirt"]
            listed = {f"{domain}/{n}/{split}.jpg": rows.jpeg(split, n, domain) for n in names}
            files[f"{domain}_{split}.txt"] = text(*(f"{p} {i}" for i, p in enumerate(listed)))
            images |= listed
        files[f"{domain}.zip"] = zipped(images)
    return files


def idigits(rows, monkeypatch):
    def images(split, domain, side):
        return np.stack([rows.pixels(split, f"digit_{d}", domain, (side, side)) for d in (7, 0)])

    def tensors(*kind):
        return written(partial(torch.save, (torch.tensor(images(*kind)), torch.tensor([7, 0]))))

    files = {}
    for split, prefix in zip(SPLITS, ("train", "t10k"), strict=True):
        grey = images(split, "1_mnist", 28)[..., 0].tobytes()
        svhn = mat(X=images(split, "2_svhn", 32).transpose(1, 2, 3, 0), y=[[7], [10]])
        name = f"{split}_32x32.mat"
        monkeypatch.setitem(SVHN.split_list, split, ["", name, hashlib.md5(svhn).hexdigest()])
        files |= {
            f"{prefix}-images-idx3-ubyte.gz": gzip.compress(
                struct.pack(">4i", 2051, 2, 28, 28) + grey
            ),
            f"{prefix}-labels-idx1-ubyte.gz": gzip.compress(struct.pack(">2i2B", 2049, 2, 7, 0)),
            name: svhn,
            f"mnist_m_{split}.pt.tar.gz": tarred(
                {f"mnist_m_{split}.pt": tensors(split, "3_mnist_m", 28)}
            ),
            f"synth_{split}.pt.gz": gzip.compress(tensors(split, "4_syn_digits", 32)),
        }
    return files


def clip(middle):
    file = io.BytesIO()
    with av.open(file, "w", format="avi") as video:
        video.metadata["title"] = "cafe au lait"
        stream = video.add_stream("mpeg4", rate=25, width=32, height=32)
        for number in range(5):
            pixels = middle if number == 2 else np.full_like(middle, 255)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        video.mux(stream.encode())
    before, after = file.getvalue().split(b"cafe au lait")
    return before + "café au lait".encode("latin-1") + after  # a tag that is not UTF-8


def ucf101(rows, _):
    classes = {"HandstandPushups": "Handstand_Pushups", "YoYo": "Yo_Yo"}
    videos, lists = {}, {}
    for split, groups, label in (("train", range(8, 13), " 1"), ("test", [1], "")):
        listed = []
        for folder, name in classes.items():
            for file in (f"v_{folder}_g{g:02}_c{c:02}.avi" for g in groups for c in (1, 2)):
                videos[f"UCF-101/{folder}/{file}"] = clip(rows.pixels(split, name, size=(32, 32)))
                listed.append(f"{folder}/{file.replace('Handstand', 'HandStand')}{label}")
        lists[f"ucfTrainTestlist/{split}list01.txt"] = text(*listed, end="\r\n")
    return {
        "UCF-101.zip": zipped(videos),
        "UCF101TrainTestSplits-RecognitionTask.zip": zipped(lists),
    }
