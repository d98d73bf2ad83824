import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import points_in_poly

from slidewise.core.errors import InputError
from slidewise.detector import Zones
from slidewise.detector.zones import to_zones


def make_star_polygon(rng, corner_count):
    angles = (np.arange(corner_count) + rng.uniform(0, 0.4, corner_count)) * 2 * np.pi
    directions = np.column_stack([np.cos(angles / corner_count), np.sin(angles / corner_count)])
    return rng.uniform(50, 150, 2) + directions * rng.uniform(10, 150, (corner_count, 1))


@given(st.integers(0, 10_000), st.integers(3, 9))
def test_zones_match_scikit_image_and_bounds_cover_all_allowed_points(seed, corner_count):
    rng = np.random.default_rng(seed)
    include, exclude = (make_star_polygon(rng, corner_count) for _ in range(2))
    points = rng.uniform(0, 200, (200, 2))
    zones = Zones([include], [exclude])
    mask = zones.contains(np.hstack([points, points]), 200, 200)
    assert np.array_equal(mask, points_in_poly(points, include) & ~points_in_poly(points, exclude))
    x0, y0, x1, y1 = zones.compute_bounds(200, 200) or (0, 0, 0, 0)
    assert ((points[mask] >= (x0, y0)) & (points[mask] <= (x1, y1))).all()


def test_all_spellings_of_a_zone_are_equal():
    spellings = ["2,3,8,9", "(2, 3) (8, 3) (8, 9) (2, 9)", "2 3;8 9", (2, 3, 8, 9)]
    assert {to_zones([zone]) for zone in spellings} == {Zones([[(2, 3), (8, 9)]])}


def test_fractions_scale_with_the_image():
    assert Zones("0.5,0,1,0.25").compute_bounds(200, 400) == (100, 0, 200, 100)
    assert Zones(exclude="0,0,1,1").compute_bounds(200, 400) is None


def test_people_are_anchored_at_the_feet_and_other_objects_at_the_centre():
    floor, box = Zones("0,80,100,100"), np.array([[40.0, 0, 60, 100]])
    assert floor.contains(box, 100, 100, "Pedestrian").all()
    assert not floor.contains(box, 100, 100, "kite").any()
    assert Zones("0,40,100,60").contains(box, 100, 100, "kite").all()


def test_a_zone_outside_the_image_is_an_error():
    with pytest.raises(InputError, match="outside this 200x400"):
        Zones("300,0,400,100").compute_bounds(200, 400)


@pytest.mark.parametrize(
    ("zone", "cause"),
    [
        *((zone, "no area") for zone in ("", "1,2,3", "door", "0,0 5,5 9,9", "0,0,nan,9")),
        ("0,0 300,0 0,200 300,200", "edges that cross"),
        (".1,.1 .9,.9 .9,.1 .1,.9", "edges that cross"),
        ("0.2,0,1.05,1", "1.05, above 1"),
        ("0,0.5,640,1", "640, above 1"),
    ],
)
def test_an_invalid_zone_is_refused_with_the_cause(zone, cause):
    with pytest.raises(InputError, match=cause):
        Zones([zone])


def test_a_polygon_may_repeat_its_first_corner():
    assert Zones("0,0 9,0 9,9 0,9 0,0").contains(np.full((1, 4), 5.0), 10, 10).all()
