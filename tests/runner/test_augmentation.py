import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms import AutoAugment, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

from ocl_bench.contract import autoaugment
from ocl_bench.contract.augmentation import crop_and_flip

SIZE = (32, 40)
SPACE = AutoAugment()._augmentation_space(10, SIZE)


@pytest.mark.parametrize("name", SPACE)
def test_batched_operations_equal_torchvisions_one_by_one(name):
    magnitudes, signed = SPACE[name]
    cases = [(level, sign) for level in range(10) for sign in ([1, -1] if signed else [1])]
    pixels = torch.randint(20, 230, (len(cases) + 1, 3, *SIZE), dtype=torch.uint8)
    operations = [autoaugment.Operation(name, sign * level / 9) for level, sign in cases]
    *changed, untouched = autoaugment.apply(pixels, [*operations, None])
    assert torch.equal(untouched, pixels[-1])
    for image, ours, (level, sign) in zip(pixels[:-1], changed, cases, strict=True):
        magnitude = sign * magnitudes[level].item() if magnitudes.ndim else 0.0
        expected = _apply_op(image, name, magnitude, InterpolationMode.NEAREST, None)
        differing = ((ours.int() - expected.int()).abs() > 1).float().mean()
        # A shear puts some rows exactly between two pixels, where either is the nearest.
        assert differing <= (0.21 if "Shear" in name else 0.002)


def test_each_image_draws_its_operations_with_the_policys_probabilities():
    policy = autoaugment.AutoAugment("cifar10")
    for stage, drawn in enumerate(policy.draw(20_000, torch.Generator().manual_seed(0))):
        for name in SPACE:
            expected = sum(p[stage][1] for p in policy.policies if p[stage][0] == name) / 25
            share = sum(operation is not None and operation.name == name for operation in drawn)
            assert share / 20_000 == pytest.approx(expected, abs=0.008)


def test_crop_and_flip_equal_slicing():
    images, offsets = torch.rand(3, 3, 10, 10), [[0, 8], [4, 4], [7, 1]]
    ours = crop_and_flip(images, torch.tensor(offsets), torch.tensor([False, True, True]))
    padded = torch.nn.functional.pad(images, (4, 4, 4, 4))
    assert torch.equal(ours[0], padded[0, :, 0:10, 8:18])
    assert torch.equal(ours[1], images[1].flip(2))
    assert torch.equal(ours[2], padded[2, :, 7:17, 1:11].flip(2))


def test_copies_of_one_image_get_different_draws_and_their_own_features(rig):
    built = rig("mvp", "protocol.augment=true")
    view = built.method.context.augment(built.images([5] * 8))
    assert len(view.inputs().flatten(1).unique(dim=0)) >= 7
    assert_close(view.frozen(), built.experiment.backbone.image(view.inputs()).features)


def test_without_augmentation_images_pass_through_unmixed(rig):
    built = rig("er")
    images, augment = built.images([1, 2]), built.method.context.augment
    assert augment(images) is images
    assert augment.cutmix(images, probability=1) is None


def test_cutmix_reports_the_true_share_of_each_image(rig):
    built = rig("er", "protocol.augment=true")
    images, mixes = built.images([0, 30, 50]), 0
    for _ in range(200):
        if mix := built.method.context.augment.cutmix(images, probability=0.5):
            view, partners, kept = mix
            own, pasted = images.inputs(), images.inputs()[partners]
            assert ((view.inputs() == own) | (view.inputs() == pasted)).all()
            if partners[0] != 0:
                share = (view.inputs()[0] == own[0]).all(0).float().mean()
                assert share.item() == pytest.approx(kept, abs=1e-6)
            mixes += 1
    assert 80 < mixes < 120
