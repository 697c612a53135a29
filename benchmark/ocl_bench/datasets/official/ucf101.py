"""UCF-101 as images: the middle frame of each clip, in the first official fold."""

import re
from pathlib import Path

from PIL import Image

from ocl_bench.datasets.images import derived
from ocl_bench.datasets.official.reading import lines
from ocl_bench.datasets.source import SPLITS, Sample
from ocl_bench.datasets.spec import Download, KnownDataset, on_hub
from ocl_bench.datasets.tree import Tree, find
from ocl_bench.errors import UserError

_MIRROR = "quchenyuan/UCF101-ZIP"
_LISTS = "UCF101TrainTestSplits-RecognitionTask.zip"
_LISTS_SHA256 = "5c0d1a53b8ed364a2ac830a73f405e51bece7d98ce1254fd19ed4a36b224bd27"


def _read(root: Path) -> list[Sample]:
    """Takes the clips, or a JPEG for each, such as CoOp's `UCF-101-midframes`."""
    tree = Tree.walk(root)
    # The lists say HandStandPushups, and one archive says HandstandPushups.
    files = {
        file.stem.lower(): file for kind in (".jpg", ".avi") for file in tree.with_suffix(kind)
    }
    samples = []
    for split in SPLITS:
        for line in lines(find(root, f"{split}list01.txt")):
            clip = Path(line.split()[0])  # ApplyLipstick/v_ApplyLipstick_g08_c01.avi
            if (file := files.get(clip.stem.lower())) is None:
                raise UserError(f"{root} lacks the clip {clip.name}.")
            is_clip = file.suffix.lower() == ".avi"
            samples.append(
                Sample(
                    derived(file, "middle frame", _middle_frame) if is_clip else file,
                    class_name=re.sub("(?<=.)(?=[A-Z])", "_", clip.parent.name),
                    split=split,
                    group=clip.stem.rpartition("_")[0],  # clips cut from one video
                    origin=str(file),
                )
            )
    return samples


def _middle_frame(file: Path) -> Image.Image:
    UCF101.require_extra()
    import av

    try:
        # From version 19 on, PyAV opens a clip whose tags are not UTF-8.
        with av.open(str(file), format="avi") as video:
            # An AVI's header may count frames that are not there.
            frames = list(video.decode(video=0))
            image: Image.Image = frames[len(frames) // 2].to_image()
    except (av.FFmpegError, IndexError) as error:
        raise ValueError(f"it is not a whole video ({error})") from error
    return image


UCF101 = KnownDataset(
    title="UCF-101",
    credit="Soomro, Zamir and Shah, 2012",
    source=[
        on_hub(_MIRROR, "main", _LISTS, _LISTS_SHA256),  # pinned by their checksum alone
        on_hub(
            _MIRROR,
            "04d4e5ca1dc93606cb58752b0c08331e598743a4",
            "UCF-101.zip",
            "eb77e54dfafd9c77e7b086f5e5ef7738cabd16a701b3f5c301a1f6c81fc4756e",
        ),
    ],
    fallback=[
        # This host is reported to send an incomplete chain of certificates, which Python refuses.
        Download(f"https://www.crcv.ucf.edu/data/UCF101/{_LISTS}", f"sha256:{_LISTS_SHA256}"),
        # A mirror, since the official archive is a RAR.
        Download(
            "https://storage.googleapis.com/thumos14_files/UCF101_videos.zip",
            "sha256:dabf56f573cd19c79e096563529fec8126a2a34e18e10c72eb621dd687532b0d",
        ),
    ],
    read=_read,
    landmark="testlist01.txt",
    needs=("av", "video"),
    image_count=13_320,
    test_count=3_783,
)
