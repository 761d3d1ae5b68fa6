import numpy as np
import pytest

from actuo import ActuoError
from actuo.tokens import from_bins, state_text, to_bins


@pytest.mark.parametrize(
    ("reach", "width", "number", "middle"),
    [(0.02, 0.00015625, 200, 0.011328125), (0.03, 0.000234375, 128, 0.0001171875)],
)
def test_the_worked_examples_of_rt2(reach, width, number, middle):
    assert np.diff(from_bins(np.arange(256), -reach, reach)) == pytest.approx(width, abs=1e-15)
    assert from_bins(number, -reach, reach) == pytest.approx(middle, abs=1e-15)
    assert to_bins(middle, -reach, reach) == number


def test_widening_one_dimension_changes_its_bins_alone():
    narrow, wide = np.array([0.02, 0.03]), np.array([0.02, 0.06])
    every = np.arange(256)[:, None]
    assert np.diff(from_bins(every, -wide, wide)[:, 1]) == pytest.approx(0.00046875, abs=1e-15)
    assert np.array_equal(from_bins(every, -wide, wide)[:, 0], from_bins(every, -narrow, narrow)[:, 0])


def test_the_top_edge_belongs_to_the_last_bin_and_values_beyond_are_clipped():
    assert to_bins([-9, -0.02, 0, 0.02, 9], -0.02, 0.02).tolist() == [0, 0, 128, 255, 255]


def test_every_bin_survives_float32_and_no_value_moves_by_over_half_a_bin():
    low, high = np.array([-1.0, 100.0, -0.02]), np.array([1.0, 512.0, 0.02])
    every = np.arange(256)[:, None].repeat(3, axis=1)
    assert np.array_equal(to_bins(from_bins(every, low, high).astype(np.float32), low, high), every)
    values = np.random.default_rng(0).uniform(low, high, (1000, 3))
    assert np.all(np.abs(from_bins(to_bins(values, low, high), low, high) - values) <= (high - low) / 512)


def test_a_constant_dimension_decodes_to_its_value():
    assert from_bins(to_bins([0.7, 3.0], 0.7, 0.7), 0.7, 0.7).tolist() == [0.7, 0.7]


def test_the_state_is_spelt_as_in_the_released_model():
    assert state_text([-1.5, -1, -1e-9, 0, 0.999, 1, 7]) == "-1 0 127 128 255 255 255"


@pytest.mark.parametrize("convert", [to_bins, state_text])
def test_nan_is_refused(convert):
    with pytest.raises(ActuoError, match="not finite"):
        convert([0.0, np.nan])
