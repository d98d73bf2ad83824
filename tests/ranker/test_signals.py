import numpy as np
import pytest

from slidewise.core.training import Settings
from slidewise.ranker import Model, Page
from slidewise.ranker.signals.matcher import Matcher
from slidewise.ranker.signals.pair_batch import PairBatch
from slidewise.ranker.signals.table import SIGNALS, SignalSource
from slidewise.ranker.signals.windows import Windowing
from slidewise.ranker.text.passages import prepare_page
from slidewise.ranker.text.query import encode_query
from slidewise.ranker.text.statistics import TermStatistics
from slidewise.ranker.text.token_codes import TokenEncoder
from slidewise.ranker.training.vectors import BagList, VectorOffsets, VectorTask

FILLER = "Rain is expected over the hills by evening. " * 60


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.fixture(scope="module")
def create_source(model):
    encoder = TokenEncoder(model.vocabulary, "english")

    def create_signal_source(pages_by_query):
        queries = [encode_query(query, encoder) for query in pages_by_query]
        pages = [prepare_page(page, encoder) for each in pages_by_query.values() for page in each]
        counts = [len(each) for each in pages_by_query.values()]
        batch = PairBatch(queries, pages, counts, TermStatistics())
        return SignalSource(batch, Windowing(), model.matcher)

    return create_signal_source


def test_cells_describe_each_words_match(create_source):
    far = Page("red " + "and so on " * 6 + "cars")
    pages = [Page("a red car, a car"), Page("automobile", "Red"), far]
    matches = create_source({"red car": pages}).matches
    cells = {name: values.T.tolist() for name, values in matches.exact_cells.items()}
    assert matches.counts.T.tolist() == [[1, 2], [1, 0], [1, 1]]
    assert cells["follows"] == [[0, 1], [0, 0], [0, 0]]
    assert cells["in title"] == [[0, 0], [1, 0], [0, 0]]
    assert cells["same form"][2] == [1, 0]
    assert cells["near 12"][2][0] < 1 == cells["near 30"][2][0]
    assert matches.soft_cells["nearest other"][1, 1] > 0.5


def test_phrase_does_not_span_two_pages(create_source):
    cells = create_source({"red car": [Page("it is red"), Page("car parks")]}).matches.exact_cells
    assert not cells["follows"].any()
    assert cells["near 30"].max() < 1


def test_crc32_collision_is_not_a_match(create_source):
    assert not create_source({"plumless": [Page("buckeroo")]}).matches.counts.any()


@pytest.mark.parametrize(
    ("signal", "page"),
    [
        ("title match", Page("Text", "9.1. The Red Car")),
        ("heading match", Page("Text", headings=("Blue van", "Red cars"))),
        ("main heading match", Page("Text", headings=("Red cars", "Blue van"))),
        ("address", Page("Text", url="https://example.org/cars/red.html")),
        ("line start", Page("Other text\nRed: a car colour")),
        ("partial title", Page("Text", "Infrared sidecar")),
    ],
)
def test_field_signal_is_one_for_a_full_match(create_source, signal, page):
    other = Page("Some red\nold car", "Blue van", "https://example.org/van", ("Van", "Bus"))
    matching, unrelated = create_source({"red car": [page, other]}).compute_table([signal])[:, 0]
    assert matching == pytest.approx(1)
    assert unrelated < 0.7


def test_windows_never_overlap(create_source):
    page = Page(f"{FILLER} {'A red car is parked here. ' * 30} {FILLER}")
    _, starts, stops = create_source({"red car": [page]}).windows
    assert len(starts) == 2
    assert min(stops) <= max(starts)


def test_signals_do_not_depend_on_the_other_queries_in_a_batch(create_source):
    groups = {
        "how long do cats live": [Page("A cat lives 15 years.", "Cats"), Page(f"{FILLER} Cats.")],
        "sign-off 16gb": [Page("A signoff for 16 GB", url="a/b", headings=("Sign",)), Page("")],
        "car": [Page(f"A red automobile. {FILLER}")],
    }
    alone = [
        create_source({query: pages}).compute_table(SIGNALS) for query, pages in groups.items()
    ]
    assert create_source(groups).compute_table(SIGNALS) == pytest.approx(np.vstack(alone), abs=1e-6)


def test_only_requested_signals_are_computed(create_source):
    source = create_source({"red car": [Page("A red car.")]})
    source.compute_table(["page BM25"])
    assert not {"matches", "matcher_outputs"} & vars(source).keys()


def test_matcher_gradient_agrees_with_finite_differences(create_source):
    rng = np.random.default_rng(0)
    groups = {
        "how long do cats live": [Page("A cat lives 15 years.", "Cats"), Page("Dogs bark.")],
        "red car": [Page("A red automobile."), Page(""), Page("car, car")],
    }
    inputs = create_source(groups).matches.build_matcher_input()
    matcher = Matcher(inputs.vectors.shape[1], 6, rng).astype(np.float64)
    output_grad = rng.normal(size=matcher.forward(inputs, training=True).shape)
    matcher.backward(output_grad)
    for name, parameter in matcher.parameters().items():
        step = 1e-7 * rng.normal(size=parameter.value.shape)
        parameter.value += step
        above = np.vdot(matcher.forward(inputs), output_grad)
        parameter.value -= 2 * step
        below = np.vdot(matcher.forward(inputs), output_grad)
        parameter.value += step
        assert (above - below) / 2 == pytest.approx(np.vdot(parameter.grad, step), 1e-4), name


def test_vector_gradient_agrees_with_finite_differences(model):
    rng = np.random.default_rng(0)
    bags = rng.integers(100, 130, (2, 4, 5))
    lists = [BagList(each[0], list(each[1:]), np.array([0.0, 1, 0])) for each in bags]
    offsets = VectorOffsets.for_frequent_words(model.vocabulary, lists)
    task = VectorTask(offsets, lists, lists, Settings(batch_size=2))
    task.gradient(0, rng)
    gradient = offsets.offsets.grad.copy()
    offsets.offsets.value += (step := 0.05 * gradient / np.abs(gradient).max())
    above = task.validate()
    offsets.offsets.value -= 2 * step
    assert (above - task.validate()) / 2 == pytest.approx(np.vdot(gradient, step), 0.01)
