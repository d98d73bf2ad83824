"""From a click log to graded judgments, corrected for position bias."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from ...search.click_log import LoggedSearch

_PRIOR_EXAMINATIONS = 1.0  # limits the weight of a single click far down a list
_TOP_RATE_QUANTILE = 0.6  # of the queries' best rates, which counts as fully relevant


def estimate_gains(searches: Iterable[LoggedSearch]) -> dict[str, dict[str, float]]:
    """For each query with a click, most searched first: each shown page's gain, from 0 to 1.

    Under the position-based model, a user examines rank k with probability 1 / k, and clicks an
    examined page at a rate that depends only on its relevance. That rate is clicks over expected
    examinations. The median rate, which stray clicks explain, is subtracted.
    """
    examinations: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    clicks: dict[str, Counter[str]] = defaultdict(Counter)
    search_counts: Counter[str] = Counter()
    for search in searches:
        query = " ".join(search.query.split())
        search_counts[query] += 1
        clicks[query].update(search.clicked)
        for rank, page_id in enumerate(search.shown, 1):
            examinations[query][page_id] += 1 / rank
    rates = {
        query: {
            page_id: clicks[query][page_id] / (count + _PRIOR_EXAMINATIONS)
            for page_id, count in examinations[query].items()
        }
        for query, _ in search_counts.most_common()
        if clicks[query]
    }
    if not rates:
        return {}
    top_rate = float(
        np.quantile([max(each.values()) for each in rates.values()], _TOP_RATE_QUANTILE)
    )
    median_rate = float(np.median([rate for each in rates.values() for rate in each.values()]))
    noise_rate = min(median_rate, top_rate / 2)
    # Squaring suppresses what is left of the noise.
    return {
        query: {
            page_id: min(max(rate - noise_rate, 0) / (top_rate - noise_rate), 1) ** 2
            for page_id, rate in page_rates.items()
        }
        for query, page_rates in rates.items()
    }
