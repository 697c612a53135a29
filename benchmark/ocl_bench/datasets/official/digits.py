"""iDigits: four sets of digits, each a domain with its own split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ocl_bench.datasets.official.reading import torchvision_root
from ocl_bench.datasets.source import SPLITS, Sample, Split
from ocl_bench.datasets.spec import Download, KnownDataset
from ocl_bench.datasets.tree import find
from ocl_bench.errors import UserError

_MD5 = {
    "https://ossci-datasets.s3.amazonaws.com/mnist": {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    },
    "http://ufldl.stanford.edu/housenumbers": {
        "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
        "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
    },
    # The next two are the repackagings that the VIL code uses.
    "https://github.com/liyxi/mnist-m/releases/download/data": {
        "mnist_m_train.pt.tar.gz": "191ed53db9933bd85cc9700558847391",
        "mnist_m_test.pt.tar.gz": "e11cb4d7fff76d7ec588b1134907db59",
    },
    "https://github.com/liyxi/synthetic-digits/releases/download/data": {
        "synth_train.pt.gz": "d0e99daf379597e57448a89fc37ae5cf",
        "synth_test.pt.gz": "669d94c04d1c91552103e9aded0ee625",
    },
}
_MNIST_FILES = tuple(name.removesuffix(".gz") for name in next(iter(_MD5.values())))


def _read(root: Path) -> Iterator[Sample]:
    """The domains' numbers keep the order of the VIL code, which `dil` follows."""
    from torchvision.datasets import MNIST, SVHN

    for split in SPLITS:
        with torchvision_root(root, "MNIST/raw", _MNIST_FILES) as linked:
            mnist = MNIST(linked, train=split == "train")
        yield from _samples("1_mnist", split, mnist.data, mnist.targets)
        svhn = SVHN(find(root, f"{split}_32x32.mat").parent, split)
        yield from _samples("2_svhn", split, svhn.data.transpose(0, 2, 3, 1), svhn.labels)
        yield from _samples("3_mnist_m", split, *_tensors(find(root, f"mnist_m_{split}.pt")))
        yield from _samples("4_syn_digits", split, *_tensors(find(root, f"synth_{split}.pt")))


def _tensors(file: Path) -> Any:
    import pickle

    import torch

    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{file} holds more than tensors, so it is not loaded.") from None


def _samples(domain: str, split: Split, images: Any, labels: Any) -> Iterator[Sample]:
    digits = np.asarray(labels).ravel().astype(int).tolist()
    if not set(digits) <= set(range(10)):
        raise UserError(f"The {split} labels of {domain} are not the digits 0 to 9.")
    origin = f"(one of {domain}'s {split} split)"
    for image, digit in zip(np.asarray(images), digits, strict=True):
        yield Sample(image.squeeze(), f"digit_{digit}", domain, split, origin=origin)


IDIGITS = KnownDataset(
    title="iDigits",
    credit="MNIST, LeCun et al., 1998; SVHN, Netzer et al., 2011; MNIST-M and SynDigits, Ganin "
    "and Lempitsky, 2015; as one, Volpi et al., 2021",
    source=[
        Download(f"{site}/{file}", f"md5:{md5}")
        for site, files in _MD5.items()
        for file, md5 in files.items()
    ],
    read=_read,
    landmark="synth_train.pt",
    stored_side=32,
    domain_names=("1_mnist", "2_svhn", "3_mnist_m", "4_syn_digits"),
)
