from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao


@given(st.lists(st.integers(3, 40), min_size=1, max_size=4), st.integers(0, 99))
def test_every_series_is_in_one_part_and_every_mode_in_each(counts, seed):
    modes = {f"{mode}_{i}": str(mode) for mode, count in enumerate(counts) for i in range(count)}
    split = ao.Split.of(modes, 0.2, 0.1, seed)
    assert sorted(split.train + split.validation + split.test) == sorted(modes)
    for part, share in ((split.validation, 0.2), (split.test, 0.1)):
        found = Counter(modes[name] for name in part)
        assert all(0 <= round(found[str(mode)] - share * count, 6) < 1 for mode, count in enumerate(counts))
    assert ao.Split.of(dict(reversed(modes.items())), 0.2, 0.1, seed) == split


def test_a_split_is_saved_and_a_faulty_one_refused(tmp_path):
    split, path = ao.Split.of({f"s{i}": "low" for i in range(9)}), tmp_path / "split.json"
    split.save(path)
    assert ao.Split.load(path) == split
    whole = path.read_text()
    for text, cause in [
        (whole[:30], "not JSON"),
        (whole.replace(split.test[0], split.train[0]), "in another part too"),
        (whole.replace('"format": 1', '"format": 2'), "upgrade"),
        (whole.replace('"test"', '"tests"'), "test should be a list"),
    ]:
        path.write_text(text)
        with pytest.raises(ao.InputError, match=cause):
            ao.Split.load(path)
    with pytest.raises(ao.InputError, match="none for training"):
        ao.Split.of({"a": "low", "b": "low"})
