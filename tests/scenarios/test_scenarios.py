import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocl_bench.runner.schedule import schedule
from ocl_scenarios.labels import LabelTable
from ocl_scenarios.manifest import Manifest
from ocl_scenarios.mid_blurry import MidBlurry
from ocl_scenarios.online_vil import OnlineVil
from ocl_scenarios.si_blurry import SiBlurry


def table(sizes):
    """`sizes[domain][class]` samples of each category."""
    sizes = np.atleast_2d(sizes)
    domains, classes = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.shape[1])
    names = [tuple(map(str, range(count))) for count in sizes.shape]
    return LabelTable(np.arange(len(classes)), classes, domains, names[1], names[0])


def task_of_rows(scenario, labels, seed=1):
    order, task = scenario.arrange(labels, np.random.RandomState(seed))
    return task[np.argsort(order)]


def spread(groups, tasks):
    """In how many tasks each group occurs."""
    return np.array([len(set(tasks[groups == group])) for group in np.unique(groups)])


CIFAR = table([500] * 100)
percents, task_counts = st.integers(0, 100), st.integers(1, 12)
assignments = st.sampled_from(["uniform", "cuts"])
scenarios = st.one_of(
    st.builds(
        MidBlurry,
        tasks=task_counts,
        gaussian_percent=st.integers(0, 50),
        decay_percent=st.integers(0, 50),
        sigma=st.floats(0.001, 10),
        alpha=st.floats(0, 50),
        assignment=assignments,
    ),
    st.builds(
        SiBlurry,
        tasks=task_counts,
        disjoint_percent=percents,
        blur_percent=percents,
        leak=st.sampled_from(["random", "first"]),
    ),
    st.builds(
        OnlineVil,
        tasks=task_counts,
        disjoint_percent=percents,
        blur_percent=percents,
        assignment=assignments,
    ),
)
sizes = st.lists(st.lists(st.integers(0, 9), min_size=5, max_size=5), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(scenarios, sizes.filter(np.any), st.integers(0, 2**32 - 1))
def test_a_stream_is_a_repeatable_permutation_cut_into_tasks(scenario, sizes, seed):
    labels = table(sizes)
    order, task = scenario.arrange(labels, np.random.RandomState(seed))
    assert sorted(order) == list(range(len(labels)))
    assert list(task) == sorted(task)
    assert 0 <= task[0] <= task[-1] < scenario.tasks
    assert list(order) == list(scenario.arrange(labels, np.random.RandomState(seed))[0])


@pytest.mark.parametrize(
    ("scenario", "content_hash"),
    [
        (MidBlurry(), "5bee8e4c12c05a24"),
        (SiBlurry(), "073dc700e3884e89"),
        (OnlineVil(), "d4aac14bd63de66f"),
        (OnlineVil(disjoint_percent=50, blur_percent=10), "0f4712ed81753d50"),
    ],
)
def test_released_streams_never_change(scenario, content_hash):
    manifest = Manifest.build(scenario, table(np.full((3, 20), 30)), "data", seed=1)
    assert manifest.header.content_hash[:16] == content_hash


@pytest.mark.parametrize(
    ("tasks", "sigma", "alpha", "expected"),
    [(5, 0.2, 1.0, 73.2), (10, 0.15, 1.5, 66.8), (20, 0.1, 2.0, 61.2)],
)
def test_mid_blurry_shows_classes_at_the_expected_pace(tasks, sigma, alpha, expected):
    """The figures come from an independent simulation of the same construction."""
    means = []
    for seed in range(20):
        manifest = Manifest.build(MidBlurry(tasks=tasks, sigma=sigma, alpha=alpha), CIFAR, "", seed)
        seen = np.maximum.accumulate(manifest.classes_by_arrival()[1]) + 1
        steps = schedule(manifest.task_spans(), 64, 1000)
        means.append(np.mean([seen[step.stop - 1] for step in steps if step.periodic]))
    assert np.mean(means) == pytest.approx(expected, abs=0.7)


def test_mid_blurry_keeps_forty_percent_of_classes_in_one_task():
    # With so many tasks, a decaying class hardly ever starts in the last.
    tasks = task_of_rows(MidBlurry(tasks=1000), CIFAR)
    assert (spread(CIFAR.classes, tasks) == 1).sum() == 40


def test_a_decaying_class_follows_the_power_law_from_its_home():
    labels = table([20_000] * 6)
    tasks = task_of_rows(MidBlurry(gaussian_percent=0, decay_percent=100), labels)
    for label in range(6):
        own = tasks[labels.classes == label]
        weights = np.arange(1.0, 11 - own.min()) ** -1.5
        shares = np.bincount(own - own.min()) / len(own)
        np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.012)


def test_sigma_is_a_fraction_of_the_stream():
    tasks = task_of_rows(
        MidBlurry(tasks=100, gaussian_percent=100, decay_percent=0, sigma=0.05), CIFAR
    )
    assert np.median(tasks.reshape(100, 500).std(axis=1)) == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    "scenario",
    [
        MidBlurry(gaussian_percent=0, decay_percent=0),
        SiBlurry(blur_percent=0),
        SiBlurry(disjoint_percent=100),
    ],
)
def test_without_blur_each_class_is_in_one_task(scenario):
    assert set(spread(CIFAR.classes, task_of_rows(scenario, CIFAR))) == {1}


@pytest.mark.parametrize("leak", ["random", "first"])
def test_si_blurry_moves_only_its_share_of_blurry_samples(leak):
    for seed in range(5):
        # The homes are drawn before the blur, so a stream without blur reveals them.
        home = task_of_rows(SiBlurry(blur_percent=0), CIFAR, seed)
        moved = task_of_rows(SiBlurry(leak=leak), CIFAR, seed) != home
        assert 0 < moved.sum() <= 2500
        classes = len(set(CIFAR.classes[moved]))
        assert 40 <= classes <= 50 if leak == "random" else classes <= 10


def test_si_blurry_keeps_task_sizes_when_every_task_can_pay():
    home, blurred = (task_of_rows(SiBlurry(tasks=3, blur_percent=m), CIFAR) for m in (0, 1))
    assert (home != blurred).any()
    assert list(np.bincount(home)) == list(np.bincount(blurred))


def test_online_vil_deals_whole_categories_not_whole_classes():
    labels = table(np.full((8, 50), 10))
    tasks = task_of_rows(OnlineVil(), labels)
    assert set(spread(labels.categories, tasks)) == {1}
    assert spread(labels.classes, tasks).min() > 1


def test_online_vil_moves_beta_of_each_blurry_category():
    labels = table(np.full((4, 10), 105))
    home, blurred = (
        task_of_rows(OnlineVil(tasks=1000, disjoint_percent=25, blur_percent=beta), labels)
        for beta in (0, 30)
    )
    moved = np.bincount(labels.categories, home != blurred)
    assert (moved == 0).sum() == 10
    assert moved.max() == 31


def test_a_subset_keeps_the_first_of_each_category():
    subset = table([[3, 1], [0, 4]]).first_per_category(2)
    assert list(subset.samples) == [0, 1, 3, 4, 5]
