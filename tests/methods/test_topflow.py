from itertools import permutations
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from ocl_bench.backbones.encoder import Encoding
from ocl_bench.errors import UserError
from ocl_bench.parts import Update
from ocl_bench.parts.clustering import density_clusters, first_neighbour_clusters, k_means_clusters
from ocl_bench.runner.request import resolve
from ocl_bench.settings import as_assignments
from ocl_methods.topflow import Dfm, Gtp, flow_matching_loss, geodesic_flow
from support import cos, objective, trainable


def plain_dfm(adapted, inner, late):
    """Algorithm A.2."""
    total = 0
    for m, anchor in enumerate(adapted):
        negatives = [*inner, *(feature for n, feature in enumerate(late) if n != m)]
        denominator = sum(torch.exp(cos(anchor, negative) / 0.1) for negative in negatives)
        total -= torch.log(torch.exp(cos(anchor, late[m]) / 0.1) / denominator)
    return total / len(adapted)


def plain_gtp(psi, features, bank):
    """Algorithm A.3, trying every matching. Returns the loss and the new bank."""
    rows = range(len(features))
    clusters = [{i} for i in rows]
    for i in rows:
        nearest = max((j for j in rows if j != i), key=lambda j: cos(features[i], features[j]))
        joined = [cluster for cluster in clusters if cluster & {i, nearest}]
        clusters = [c for c in clusters if c not in joined] + [set().union(*joined)]
    prototypes = [sum(features[i] for i in c) / len(c) for c in sorted(clusters, key=min)]
    known = len(bank)
    bank = [*bank, *[torch.zeros(features.shape[1])] * (len(prototypes) - known)]
    match = min(
        permutations(range(len(bank)), len(prototypes)),
        key=lambda slots: sum((p - bank[s]).norm() for p, s in zip(prototypes, slots, strict=True)),
    )
    for prototype, slot in zip(prototypes, match, strict=True):
        bank[slot] = (0.99 * bank[slot] + 0.01 * prototype if slot < known else prototype).detach()
    loss = 0
    for i, j in permutations(range(len(prototypes)), 2):
        here = psi(torch.cat([prototypes[i], prototypes[j]]))
        loss += 1 - cos(here, psi(torch.cat([bank[match[i]], bank[match[j]]])))
    return loss, bank


def clustered(count):
    """Features in `count` clear clusters of three."""
    centres = 3 * torch.randn(count, 16)
    return (centres.repeat(3, 1) + 0.1 * torch.randn(3 * count, 16)).requires_grad_()


def new_gtp(**settings):
    backbone = SimpleNamespace(image=SimpleNamespace(feature_dim=16))
    context = SimpleNamespace(
        backbone=backbone, generator=lambda _: torch.Generator().manual_seed(0)
    )
    return Gtp(Gtp.Config(**settings), context)


def encoded(features, by_block=(), frozen=None):
    """As much of an update as the terms read."""
    return SimpleNamespace(
        encoding=Encoding(features, by_block), augmented=SimpleNamespace(frozen=frozen)
    )


@pytest.mark.parametrize("count", [1, 6])
def test_dfm_follows_the_algorithm_and_ignores_a_rotation(count):
    features = torch.randn(3, count, 16, dtype=torch.float64)
    rotation = torch.linalg.qr(torch.randn(16, 16, dtype=torch.float64)).Q
    assert_close(flow_matching_loss(*features, 0.1), plain_dfm(*features))
    assert_close(flow_matching_loss(*features @ rotation, 0.1), plain_dfm(*features))


@pytest.mark.parametrize("augment", [False, True])
def test_dfm_compares_blocks_6_and_11_and_trains_only_prompts(rig, augment):
    built = rig("topflow", f"protocol.augment={augment}").warm_up()
    topflow = built.method
    update = Update(topflow, built.batch([0] * 6), None)
    encoding, frozen = (
        update.encoding,
        topflow.context.backbone.image(update.augmented.inputs()).by_block,
    )
    loss = topflow.terms["dfm"](update)
    assert_close(loss, plain_dfm(encoding.by_block[6], frozen[6], frozen[11]))
    topflow.zero_grad()
    loss.backward()
    reached = {name for name, p in topflow.named_parameters() if p.grad is not None}
    assert reached == {"pool.shared_prompts", "pool.expert_prompts"}


def test_gtp_follows_the_algorithm_as_the_bank_grows_and_outnumbers_the_batch():
    gtp, bank, losses = new_gtp(), [], []
    for count in (3, 3, 4, 2):
        features = clustered(count)
        expected, bank = plain_gtp(gtp.psi, features, bank)
        losses.append(gtp(encoded(features)))
        assert_close(losses[-1], expected)
        assert_close(
            gtp.bank[gtp.bank[:, 0].argsort()], torch.stack(sorted(bank, key=lambda g: g[0]))
        )
        leaves = [features, *gtp.parameters()]
        assert_close(torch.autograd.grad(losses[-1], leaves), torch.autograd.grad(expected, leaves))
    assert losses[0].item() == pytest.approx(0, abs=1e-5)
    assert min(losses[1:]) > 0.1


def test_gtp_ignores_the_order_of_the_batch_and_can_average_its_pairs():
    first, second = clustered(3), clustered(3)

    def loss(features, **settings):
        gtp = new_gtp(**settings)
        gtp(encoded(first))
        return gtp(encoded(features))

    assert_close(loss(second[torch.randperm(9)]), loss(second))
    assert_close(loss(second, reduction="mean"), loss(second) / 6)


def test_gtp_is_zero_without_a_pair_of_clusters():
    gtp = new_gtp()
    assert gtp(encoded(torch.randn(1, 16))) == 0
    assert len(gtp.bank) == 0
    assert gtp(encoded(torch.randn(3, 16))) == 0


def test_no_cluster_has_a_single_member():
    assert first_neighbour_clusters(torch.randn(200, 4)).bincount().min() >= 2


@pytest.mark.parametrize(("dfm", "gtp"), [(0, 0), (1, 0), (0, 1)])
def test_it_is_mvp_exactly_when_both_terms_are_off(rig, dfm, gtp):
    labels, augment = [0, 1, 2, 3] * 4, "protocol.augment=true"
    weights = (f"method.dfm.weight={dfm}", f"method.gtp.weight={gtp}")
    mvp = trainable(rig("mvp", augment).warm_up(labels).method)
    topflow = trainable(rig("topflow", augment, *weights).warm_up(labels).method)
    assert all(torch.equal(topflow[name], mvp[name]) for name in mvp) == (dfm == gtp == 0)


def test_the_total_is_the_weighted_sum(rig):
    labels, settings = [0, 1, 2, 3] * 4, ("topflow", "method.dfm.weight=2", "method.gtp.weight=3")
    built, twin = rig(*settings).warm_up(labels), rig(*settings).warm_up(labels).method
    batch = built.batch(labels)
    update = Update(twin, batch, None)
    dfm, gtp = (twin.terms[name](update) for name in ("dfm", "gtp"))
    assert gtp > 0
    assert_close(objective(built.method, batch), twin.loss(update) + 2 * dfm + 3 * gtp)


@pytest.mark.parametrize("host", ["coda_p", "s_prompts"])
def test_both_terms_attach_to_another_host_and_reach_its_prompts(rig, host):
    labels, plain = [0, 1, 2, 3] * 3, rig(host).warm_up([0, 1, 2, 3] * 3, steps=1).method
    built = rig(host, "method.dfm.weight=2", "method.gtp.weight=3").warm_up(labels, steps=1)
    method, batch = built.method, built.batch(labels)
    assert not plain.terms
    assert not torch.equal(method.prompts, plain.prompts)
    encoding, own = method.encode(batch.images), method.terms["gtp"]
    dfm = plain_dfm(encoding.by_block[6], batch.images.frozen(6), batch.images.frozen(11))
    gtp, _ = plain_gtp(own.psi, encoding.features, own.bank.clone())
    assert gtp > 0
    losses = objective(method, batch), method.loss(Update(method, batch, None)) + 2 * dfm + 3 * gtp
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(x, method.prompts) for x in losses), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "spelling",
    [
        "5,10,6,11",
        "(5,10),(6,11)",
        "((5, 10), (6, 11))",
        "[[5,10],[6,11]]",
        "[5,10],[6,11]",
        [(5, 10), (6, 11)],
    ],
)
def test_pairs_of_layers_mean_the_same_in_every_spelling(tiny_options, spelling):
    assignments = as_assignments({"method.dfm.layers": spelling})
    request = resolve("topflow", "mid_blurry", assignments=assignments, **tiny_options("topflow"))
    assert request.config.dfm.layers == (5, 10, 6, 11)


@pytest.mark.parametrize(
    ("layers", "message"), [("(5,10),(6)", "come in pairs"), ("(5,10),(11,6)", "inner block must")]
)
def test_a_broken_pair_of_layers_is_refused(rig, layers, message):
    with pytest.raises(UserError, match=message):
        rig("topflow", f"method.dfm.layers={layers}")


@pytest.mark.parametrize(("subspace", "kept"), [(None, 16), (3, 3), (12, 8), (16, 16)])
def test_dfm_adds_its_pairs_each_in_its_own_subspace(rig, subspace, kept):
    adapted, frozen = torch.randn(2, 4, 4, 16, dtype=torch.float64)
    adapted, expected = adapted.clone().requires_grad_(), 0
    for inner, late in ((0, 2), (1, 3)):
        stack = torch.cat([frozen[inner], frozen[late]])  # of rank 8
        basis = torch.linalg.eigh(stack.T @ stack).eigenvectors[:, -kept:]
        expected += plain_dfm(adapted[inner] @ basis, frozen[inner] @ basis, frozen[late] @ basis)
    dfm = Dfm(Dfm.Config(layers=(0, 2, 1, 3), subspace=subspace), rig("ncm").method.context)
    loss = dfm(encoded(None, adapted, frozen.__getitem__))
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(each, adapted) for each in (loss, expected)))


def gongs_kernel(source, target):
    """The closed form of Gong et al., eqs. 5 and 6, halved. The bases are columns."""
    left, cosines, right = torch.linalg.svd(source.T @ target)
    angles, along = cosines.acos(), source @ left
    across = (along * cosines - target @ right.T) / angles.sin()
    even, odd = (2 * angles).sin() / (2 * angles), ((2 * angles).cos() - 1) / (2 * angles)
    mixed = along * odd @ across.T
    return (along * (1 + even) @ along.T + mixed + mixed.T + across * (1 - even) @ across.T) / 2


def test_the_geodesic_dfm_takes_its_cosines_in_gongs_kernel(rig):
    adapted, frozen = torch.randn(2, 2, 4, 16, dtype=torch.float64)
    stacks = adapted[0], frozen.flatten(0, 1)
    kernel = gongs_kernel(*(torch.linalg.eigh(x.T @ x).eigenvectors[:, -3:] for x in stacks))
    values, vectors = torch.linalg.eigh(kernel)
    root, adapted = vectors * values.clamp_min(0).sqrt(), adapted.clone().requires_grad_()
    expected = plain_dfm(adapted[0] @ root, frozen[0] @ root, frozen[1] @ root)
    dfm = Dfm(Dfm.Config(layers=(0, 1), subspace=3, geodesic=True), rig("ncm").method.context)
    loss = dfm(encoded(None, adapted, frozen.__getitem__))
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(each, adapted) for each in (loss, expected)))
    assert dfm(encoded(None, adapted[:, :1], frozen[:, :1].__getitem__)).isfinite()
    assert dfm(encoded(None, adapted * torch.nan, frozen.__getitem__)).isnan()


def test_the_flow_from_a_subspace_to_itself_is_its_projection():
    basis = torch.linalg.qr(torch.randn(16, 3)).Q.T
    flow = geodesic_flow(basis, basis.flip(0))
    assert_close(flow.T @ flow, basis.T @ basis)


def test_a_geodesic_without_a_subspace_is_refused(rig):
    with pytest.raises(UserError, match="geodesic needs a subspace"):
        rig("topflow", "method.dfm.geodesic=true")


def test_with_the_final_norm_dfms_target_is_the_frozen_feature(rig):
    built = rig("topflow", "method.dfm.final_norm=true").warm_up()
    update = Update(built.method, built.batch([0] * 6), None)
    frozen = update.augmented.frozen
    expected = plain_dfm(update.encoding.by_block[6], frozen(6), frozen())
    assert_close(built.method.terms["dfm"](update), expected)


def test_a_centered_psi_gains_nothing_by_becoming_nearly_constant():
    first, second = clustered(3), clustered(3)

    def loss(offset, **settings):
        gtp = new_gtp(**settings)
        gtp.psi[2].bias.data += offset
        gtp(encoded(first))
        return gtp(encoded(second))

    assert loss(1000) < 1e-3 < 0.1 < loss(0)
    assert_close(loss(1000, centered=True), loss(0, centered=True), atol=0.01, rtol=0)
    assert loss(0, centered=True) > 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {"clustering": "kmeans", "kmeans_clusters": 3},
        {"clustering": "dbscan", "dbscan_radius": 0.05},
    ],
)
def test_every_clustering_gives_gtp_the_same_clear_clusters_without_dbscans_noise(settings):
    gtp, bank = new_gtp(**settings), []
    for features in (clustered(3), clustered(3)):
        expected, bank = plain_gtp(gtp.psi, features, bank)
        noise = torch.randn(2 * ("dbscan_radius" in settings), 16)
        assert_close(gtp(encoded(torch.cat([noise, features]))), expected)


def test_k_means_ends_with_each_row_nearest_to_its_own_mean_and_no_empty_cluster():
    rows = torch.randn(40, 4)
    labels = k_means_clusters(rows, 5)
    means = torch.stack([rows[labels == label].mean(0) for label in range(5)])
    assert torch.equal(torch.cdist(rows, means).argmin(1), labels)
    assert k_means_clusters(rows[[0, 1, 0, 1]], 10).bincount().tolist() == [2, 2]


def test_dbscan_links_rows_within_the_median_distance_to_a_neighbour():
    rows = torch.randn(15, 4, dtype=torch.float64)
    distances = {(i, j): 1 - cos(rows[i], rows[j]) for i, j in permutations(range(15), 2)}
    radius = sorted(min(d for (i, _), d in distances.items() if i == row) for row in range(15))[7]
    clusters = []
    for pair in (set(pair) for pair, d in distances.items() if d <= radius + 1e-12):
        clusters = [c for c in clusters if not c & pair] + [
            pair.union(*(c for c in clusters if c & pair))
        ]
    labels = density_clusters(rows, None)
    found = [set((labels == label).nonzero()[:, 0].tolist()) for label in range(labels.max() + 1)]
    assert sorted(found, key=min) == sorted(clusters, key=min)
    assert new_gtp(clustering="dbscan", dbscan_radius=1e-9)(encoded(rows.float())) == 0


def test_each_ablation_changes_what_topflow_learns(rig):
    ablations = [
        "dfm.weight=1",
        "dfm.layers=(5,10),(6,11)",
        "dfm.subspace=4",
        "gtp.clustering=kmeans",
        "gtp.clustering=dbscan",
    ]
    learned = [
        rig("topflow", f"method.{each}").warm_up([0, 1, 2, 3] * 4, steps=2) for each in ablations
    ]
    assert (
        len(
            torch.stack([each.method.pool.shared_prompts.detach() for each in learned]).unique(
                dim=0
            )
        )
        == 5
    )


@pytest.mark.parametrize("base", ["mvp", "topflow"])
def test_with_replay_every_term_sees_the_batch_and_the_buffer(rig, base):
    replaying, plain = rig(f"{base}_r"), rig(base)
    for built in (replaying, plain):
        built.method.observe(built.batch([0, 1, 2, 1, 0, 2], first_row=68))
    assert_close(trainable(replaying.method), trainable(plain.method), atol=0, rtol=0)
    losses = []
    replaying.method.context.watch = losses.append
    replaying.method.observe(replaying.batch([1, 2, 2, 0]))
    joined = plain.batch([1, 2, 2, 0, 0, 1, 2, 1, 0, 2])  # the same ten images
    assert_close(losses, [objective(plain.method, joined)])
    assert torch.equal(replaying.method.pool.usage, plain.method.pool.usage)


def test_a_block_that_the_backbone_lacks_is_refused_before_training(rig):
    with pytest.raises(UserError, match="needs block 12"):
        rig("topflow", "method.dfm.layers=6,12")


def test_the_gentle_preset_is_one_change_and_gives_way_to_a_setting():
    settings = ["method.gtp.reduction=sum", "method.dfm.temperature=1", "method.preset=gentle"]
    request = resolve("topflow", "cil", track="lite", assignments=settings)
    dfm, gtp = request.config.dfm, request.config.gtp
    assert (dfm.weight, dfm.temperature, gtp.reduction, gtp.train_psi) == (0.1, 1, "sum", False)
    assert set(request.changes) == {setting.partition("=")[0] for setting in settings}
