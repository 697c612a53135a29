"""Streaming LDA, FeCAM, GDA-CLIP and text-prior LDA, each against its formulas on all the data."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from ocl_bench import Batch
from ocl_bench.errors import UserError
from ocl_methods.discriminant import PooledMoments
from support import NAMES, trainable

ROWS, TESTED, CLASSES = range(0, 120, 3), range(1, 120, 11), NAMES[:4]
LABELS = torch.tensor([0, 1, 2, 3] + [0, 0, 1, 0, 2, 0] * 6)  # the last class has one sample
ALL = ["slda", "fecam", "gda_clip", "text_prior_lda"]


def scores(built, order=None, size=7, method=None):
    method, order = method or built.method, torch.arange(40) if order is None else order
    with torch.no_grad():
        for rows in order.split(size):
            method.observe(Batch(built.images(ROWS)[rows], LABELS[rows], CLASSES))
            found = method.predict(built.images(TESTED), CLASSES)  # it must leave nothing stale
    return found


def features(built, block=None):
    return (built.images(rows).frozen(block).double() for rows in (ROWS, TESTED))


def means_and_scatter(x):
    means = torch.stack([x[c == LABELS].mean(0) for c in range(4)])
    return means, (x - means[LABELS]).T @ (x - means[LABELS])


def discriminant(queries, means, precision):
    return torch.tensor(
        [[q @ precision @ m - m @ precision @ m / 2 for m in means] for q in queries]
    )


def texts(built):
    prompts = [f"a photo of a {name.replace('_', ' ')}." for name in CLASSES]
    return F.normalize(built.experiment.backbone.text(prompts).double())


def eye(x):
    return torch.eye(x.shape[1], dtype=x.dtype)


@pytest.mark.parametrize("method", ALL)
def test_the_order_and_the_batches_do_not_matter(rig, method):
    built = rig(method)
    other = built.experiment.new_method(2, built.pool)
    assert_close(scores(built, torch.randperm(40), 40, other), scores(built))


@pytest.mark.parametrize("method", ALL)
def test_one_sample_for_each_class_is_enough(rig, method):
    built = rig(method, *["method.prior_count=0"] * (method == "text_prior_lda"))
    for known in (1, 2, 3):
        for _ in range(3):  # copies of one image have no spread either
            built.method.observe(built.batch([known - 1], first_row=30 * known))
            found = built.method.predict(built.images([30, 60, 90][:known]), NAMES[:known])
            assert found.isfinite().all()
            assert method == "gda_clip" or found.argmax(1).tolist() == list(range(known))


def test_slda(rig):
    built = rig("slda", "method.shrinkage=0.2")
    x, queries = features(built)
    means, scatter = means_and_scatter(x)
    precision = (0.8 * scatter / 40 + 0.2 * eye(x)).inverse()
    assert_close(scores(built), discriminant(queries, means, precision))


@pytest.mark.parametrize("case", ["slda shrinkage=1", "fecam diagonal_shrinkage=1e12"])
def test_full_shrinkage_gives_the_nearest_mean(rig, case):
    method, setting = case.split()
    built = rig(method, f"method.{setting}")
    x, queries = (F.normalize(f) if method == "fecam" else f for f in features(built))
    found, nearness = scores(built), -torch.cdist(queries, means_and_scatter(x)[0]).square()
    assert_close((found - found[:, :1]) * (1 + (method == "slda")), nearness - nearness[:, :1])


def test_fecam(rig):
    built = rig("fecam", "method.diagonal_shrinkage=2", "method.off_diagonal_shrinkage=0.5")
    x, queries = map(F.normalize, features(built))
    found, is_diagonal = scores(built), eye(x).bool()
    for label in range(4):
        own, correlation = x[label == LABELS], eye(x)
        if len(own) > 1:
            shrunk = own.T.cov()
            on, off = shrunk[is_diagonal].mean(), shrunk[~is_diagonal].mean()
            shrunk += torch.where(is_diagonal, 2 * on, 0.5 * off)
            correlation = shrunk / (shrunk.diag()[:, None] * shrunk.diag()).sqrt()
        expected = [-z @ correlation.inverse() @ z for z in queries - own.mean(0)]
        assert_close(found[:, label], torch.stack(expected))


def test_gda_clip(rig):
    built = rig("gda_clip", "method.weight=0.4")
    x, queries = map(F.normalize, features(built))
    (means, scatter), d = means_and_scatter(x), x.shape[1]
    precision = d * (scatter + (scatter / 39).trace() * eye(x)).inverse()
    zero_shot = built.experiment.backbone.logit_scale * queries @ texts(built).T
    gaussian = discriminant(queries, means, precision)
    assert_close(scores(built), zero_shot + 0.4 * 40 / d * gaussian)


def test_gda_clip_is_frozen_clip_without_weight_or_without_spread(rig):
    frozen = scores(rig("continual_clip"))
    assert_close(scores(rig("gda_clip", "method.weight=0")).float(), frozen)
    assert_close(scores(rig("gda_clip"), torch.arange(4)).float(), frozen)


def test_text_prior_lda(rig, monkeypatch):
    built = rig("text_prior_lda", "method.prior_count=5", "method.shrinkage=0.7")
    assert built.method.blocks == [1, 2, 3]  # of five
    parts = zip(*(features(built, block) for block in (None, 1, 2, 3)), strict=True)
    x, queries = (torch.cat([F.normalize(f) for f in each], 1) for each in parts)
    (means, scatter), d, mean = means_and_scatter(x), x.shape[1], x.mean(0)
    # A random text tower knows nothing, and a would be 0. So the names are noisy class means.
    names = F.normalize(means[:, :24] + 0.05 * torch.randn(4, 24))
    monkeypatch.setattr(type(built.method.config), "encode_classes", lambda *_: names)

    covariance = (scatter + 0.7 * d * x.var(0, correction=0).diag()) / 40
    u = F.pad(names - names[LABELS].mean(0), (0, d - 24))
    # Eq. 3 is the least-squares fit of each sample by its class's prior, in whitened space.
    whiten = torch.linalg.cholesky(covariance.inverse())
    priors, targets = (
        (each @ whiten).reshape(-1, 1) for each in (u[LABELS] @ covariance, x - mean)
    )
    a = torch.linalg.lstsq(priors, targets).solution.item()
    counts = LABELS.bincount()[:, None]
    posterior = (counts * (means - mean) + 5 * a * u @ covariance) / (counts + 5)
    assert a > 1
    assert_close(scores(built), discriminant(queries - mean, posterior, covariance.inverse()))


def test_a_strong_prior_has_clips_zero_shot_weights(rig, monkeypatch):
    built = rig("text_prior_lda", "method.prior_count=1e12")
    names = F.normalize(means_and_scatter(next(features(built)))[0])
    monkeypatch.setattr(type(built.method.config), "encode_classes", lambda *_: names)
    scores(built)
    weights, centred = built.method.fit(CLASSES).weights, names - names[LABELS].mean(0)
    assert_close(weights / weights.norm(), F.pad(centred, (0, 96)) / centred.norm())


@pytest.mark.parametrize("towers", ["both", "text"])
def test_sits_head_is_text_prior_lda_while_nothing_moves_or_fades(rig, towers):
    settings = ("head=text_prior", "half_life=1e15", "lr=1e-30", f"towers={towers}")
    built = rig("sit_clip", *(f"method.{each}" for each in settings))
    for rows in torch.arange(40).split(7):
        built.method.observe(Batch(built.images(ROWS)[rows], LABELS[rows], CLASSES))
    found = built.method.predict(built.images(TESTED), CLASSES)
    assert_close(found, scores(rig("text_prior_lda")), atol=1e-3, rtol=1e-3)


def test_sits_head_changes_neither_training_nor_the_scores_of_other_classes(rig):
    plain = rig("sit_clip", "protocol.augment=true").warm_up().method
    built = rig("sit_clip", "protocol.augment=true", "method.head=text_prior").warm_up()
    method, images = built.method, built.images(TESTED)
    assert_close(trainable(method), trainable(plain), atol=0, rtol=0)
    assert torch.equal(method.predict(images, NAMES[2:]), plain.predict(images, NAMES[2:]))
    before = method.predict(images, CLASSES)
    assert not torch.allclose(before.float(), plain.predict(images, CLASSES))
    assert not torch.allclose(built.warm_up().method.predict(images, CLASSES), before)


def test_sits_head_halves_an_images_weight_every_half_life(rig):
    built = rig("sit_clip", "method.head=text_prior", "method.half_life=2")
    for labels in ([0, 0], [1, 1], [2, 2, 2, 2]):
        built.method.observe(built.batch(labels))
    assert built.method.fading_head.moments.counts.tolist() == [0.25, 0.5, 4]
    with pytest.raises(UserError, match="exclude each other"):
        rig("sit_clip", "method.head=text_prior", "method.nearest_mean=1", "method.buffer_size=9")


def test_fading_keeps_the_means_and_scales_the_scatter(rig):
    moments, x = PooledMoments(3), torch.randn(40, 3, dtype=torch.float64)
    moments.add(x, Batch(rig("ncm").images(ROWS), LABELS, CLASSES))
    moments.fade(1e-3)
    means, scatter = means_and_scatter(x)
    assert_close((moments.means, moments.scatter), (means, 1e-3 * scatter))
