import pytest

from slidewise.ranker import Ranker, SearchIndex, build_index

FOOTER = "Copyright Velodrome Workshop. Subscribe to our newsletter."
PAGES = {
    "index.html": (
        "Home",
        '<h1>Welcome</h1><p>We repair bicycles. Start with the <a href="guide/tyres.html">'
        'flat fix walkthrough</a> or see our <a href="prices.html">tariff</a> first.</p>',
    ),
    "guide/tyres.html": (
        "Tyres",
        '<h1>Tyres</h1><p>Check the pressure every week.</p><h2 id="puncture">Repairing a '
        "puncture</h2><p>Remove the wheel, find the hole, and glue a patch on the inner tube.</p>"
        '<h2 id="valves">Valves</h2><p>Presta valves are narrower than Schrader valves.</p>',
    ),
    "guide/brakes.html": (
        "Brakes",
        "<h1>Brakes</h1><p>Hydraulic brakes need bleeding. Worn pads squeal in the rain.</p>"
        "<p>A tube of grease is on the inner shelf.</p>",
    ),
    "guide/chain.html": (
        "Chain",
        "<h1>Chain</h1><p>Clean the chain and add lubricant. Call gear.shift_up() in C++.</p>",
    ),
    "prices.html": (
        "Prices",
        "<h1>Prices</h1><p>A full service costs forty euros. A new wheel costs ninety.</p>",
    ),
}


def format_page(title, body, head="", language="en"):
    return (
        f'<!doctype html><html lang="{language}"><meta charset="utf-8">{head}'
        f"<title>{title} | Velodrome</title><main>{body}<p>{FOOTER}</p></main>"
    )


@pytest.fixture(scope="session")
def write_page():
    def write_file(path, title, body, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(format_page(title, body, **options), encoding="utf-8")

    return write_file


@pytest.fixture(scope="session")
def write_site(write_page):
    def write_pages(directory):
        for name, (title, body) in PAGES.items():
            write_page(directory / name, title, body)
        return directory

    return write_pages


@pytest.fixture
def site(write_site, tmp_path):
    return write_site(tmp_path / "site")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "index"


@pytest.fixture(scope="session")
def lite_ranker():
    return Ranker.load()


@pytest.fixture(scope="session")
def search_ids(lite_ranker):
    """`search_ids(directory, query)` opens the index afresh."""
    return lambda path, query: [h.id for h in SearchIndex.open(path, lite_ranker).search(query)]


@pytest.fixture(scope="session")
def shared_index(write_site, lite_ranker, tmp_path_factory):
    """An index of PAGES that no test changes."""
    directory = tmp_path_factory.mktemp("shared")
    build_index(write_site(directory / "site"), directory / "index")
    return SearchIndex.open(directory / "index", lite_ranker)
