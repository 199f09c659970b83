"""Active hours, against what zoneinfo says the wall clock shows."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from everwatch.common.model.hours import describe, is_active, next_change, parse

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
STEP = 15 * 60
# Days on which clocks changed: by an hour, by half of one, at midnight, by a whole day.
CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Santiago", "2022-04-03"),
    ("America/Santiago", "2022-09-11"),
    ("Pacific/Apia", "2011-12-30"),
    ("Asia/Kathmandu", "2026-03-29"),
]


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def clock(quarter):
    return f"{quarter // 4:02}:{quarter % 4 * 15:02}"


def shows(ranges, moment):
    for days, start, end, zone in ranges:
        local = datetime.fromtimestamp(moment, ZoneInfo(zone))
        now, today = f"{local:%H:%M}", local.weekday() in days
        if start < end and today and start <= now < end:
            return True
        yesterday = (local - timedelta(days=1)).weekday() in days
        if start > end and ((today and now >= start) or (yesterday and now < end)):
            return True
    return False


@st.composite
def cases(draw):
    zone, day = draw(st.sampled_from(CHANGES))
    quarters = st.integers(0, 16) | st.integers(0, 95)
    ranges = []
    for zone_of in [zone, *draw(st.lists(st.sampled_from([z for z, _ in CHANGES]), max_size=2))]:
        start, end = draw(st.lists(quarters, min_size=2, max_size=2, unique=True))
        days = draw(st.sets(st.sampled_from([6, 5, 4, 3, 2, 1, 0]), min_size=1))
        ranges.append((days, clock(start), clock(end or 96), zone_of))
    return ranges, at(day) - 86400 + draw(st.floats(0, 86400))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(cases())
def test_it_changes_exactly_when_the_wall_clock_enters_or_leaves_a_range(case):
    ranges, now = case
    hours = parse([f"{','.join(DAYS[d] for d in days)} {a}-{b} {z}" for days, a, b, z in ranges])
    for _ in range(5):
        inside = shows(ranges, now)
        assert is_active(hours, now) == inside
        first = (int(now) // STEP + 1) * STEP
        later = range(first, first + 15 * 86400, STEP)
        expected = next((moment for moment in later if shows(ranges, moment) != inside), None)
        assert next_change(hours, now) == expected
        now = expected or now


@pytest.mark.parametrize(
    ("text", "now", "inside", "change"),
    [
        ("Mon-Fri 09:00-17:30 Europe/Berlin", "2026-03-27 16:29", True, "2026-03-27 16:30"),
        ("Mon-Fri 09:00-17:30 Europe/Berlin", "2026-03-27 16:30", False, "2026-03-30 07:00"),
        ("Sat 22:00-06:00 Europe/Berlin", "2026-10-24 20:00", True, "2026-10-25 05:00"),
        ("Sun 02:15-02:45 Europe/Berlin", "2026-03-23 00:00", False, "2026-04-05 00:15"),
        ("Sun 02:30-04:00 Europe/Berlin", "2026-03-29 00:00", False, "2026-03-29 01:00"),
        (" friday \u2013 MON  UTC", "2026-03-27 00:00", True, "2026-03-31 00:00"),
        ("9:00 - 12:00, 13:00-17:00:30 UTC", "2026-03-27 13:00", True, "2026-03-27 17:00:30"),
        ("00:00-24:00 Europe/Berlin", "2026-03-27 13:00", True, None),
    ],
)
def test_known_moments(text, now, inside, change):
    assert is_active(parse(text), at(now)) == inside
    assert next_change(parse(text), at(now)) == (change and at(change))


def test_the_reason_names_the_opening_in_its_own_zone():
    hours = parse(["Sat 09:00-10:00 UTC", "Mon-Fri 09:00-17:30 Europe/Berlin"])
    assert describe(hours, next_change(hours, at("2026-03-29 12:00"))).endswith(
        "until Mon 2026-03-30 09:00 Europe/Berlin"
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *((text, "then a time zone") for text in ("", "yes", "Mon-Fri 09:00-17:30", "Sat, Sun")),
        ("09:00-17:30 Europe/Berln", "did you mean 'Europe/Berlin'"),
        *(
            (f"Mon {zone}", "unknown time zone")
            for zone in ("CEST", "localtime", "Europe", "A/../B")
        ),
        ("Mo-Fr 09:00-17:30 UTC", "'Mo-Fr' is not a day"),
        *((f"{t} UTC", "24-hour clock") for t in ("9-5", "9:00am-5:00pm", "09:00-25:00", "09:00")),
        ("09:00-09:00 UTC", "a whole day is 00:00-24:00"),
        ([], "leave it out"),
        ("Mon," * 100 + " UTC", "200 characters"),
    ],
)
def test_bad_text_is_explained(text, said):
    with pytest.raises(ValueError, match=said):
        parse(text)
