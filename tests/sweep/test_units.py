import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.common import units
from sim.common.errors import InputError


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (units.parse_time_ns, "90ns", 90),
        (units.parse_time_ns, " 1.1 \N{MICRO SIGN}s", 1100),
        (units.parse_time_ns, "2MS", 2e6),
        (units.parse_time_ns, 0, 0),
        (units.parse_size_bytes, "4K", 4096),
        (units.parse_size_bytes, "16MB", 16 << 20),
        (units.parse_size_bytes, "1.5KiB", 1536),
        (units.parse_size_bytes, 256, 256),
        (units.parse_bytes_per_s, "500MB/s", 5e8),
        (units.parse_bytes_per_s, "2GiB/s", 2 << 30),
        (units.parse_per_s, "5000/s", 5000),
        (units.parse_count, "1e3", 1000),
    ],
)
def test_quantities_read_as_people_mean_them(parse, text, expected):
    assert parse(text, "x") == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (units.parse_time_ns, "90"),
        (units.parse_time_ns, "16MiB"),
        (units.parse_time_ns, "1,5us"),
        (units.parse_time_ns, "1e999s"),
        (units.parse_size_bytes, "0.5B"),
        (units.parse_bytes_per_s, "10Gb/s"),
        (units.parse_number, "nan"),
        (units.parse_count, True),
        (units.parse_count, "2.5"),
    ],
)
def test_an_ambiguous_quantity_is_refused_by_name(parse, text):
    with pytest.raises(InputError, match=r"^some\.key is .*, expected "):
        parse(text, "some.key")


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(0, 1e15), st.integers(0, 1 << 50))
def test_formatted_values_read_back_exactly(number, size):
    assert units.parse_time_ns(units.format_time(number), "x") == number
    assert units.parse_bytes_per_s(units.format_bandwidth(number), "x") == number
    assert units.parse_size_bytes(units.format_size(size), "x") == size
