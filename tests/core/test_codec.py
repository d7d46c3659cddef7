import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from grader import Factors, InputError
from grader.core.codec import Codec

small = st.integers(1, 3)
leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-5, 5)),
    st.builds(
        lambda r, c, s: spaces.MultiDiscrete(np.full((r, c), 4), start=np.full((r, c), s)),
        small,
        small,
        small,
    ),
    st.builds(spaces.MultiBinary, small),
    st.builds(
        lambda top, shape, dtype: spaces.Box(-top, top, tuple(shape), dtype),
        st.sampled_from([2, 1000]),
        st.lists(small, max_size=2),
        st.sampled_from([np.float32, np.float64, np.int32]),
    ),
)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["x", "y", "dict", "tuple"]), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(trees, st.integers(0, 99))
def test_any_space_round_trips_and_any_row_lands_in_it(space, seed):
    space.seed(seed)
    codec = Codec.from_plain(Codec.from_space(space).to_plain())
    value = space.sample()
    decoded = codec.decode(codec.encode(value))
    assert np.array_equal(spaces.flatten(space, decoded), spaces.flatten(space, value))
    assert data_equivalence(codec.decode(codec.encode(decoded)), decoded, exact=True)
    assert space.contains(codec.decode(np.random.default_rng(seed).normal(0, 3000, codec.width)))
    assert sorted(c for columns in codec.groups("s").values() for c in columns) == list(range(codec.width))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": 7, "b": [0, 0]}, "holds 7"),
        ({"a": 0}, "b is missing"),
        ({"a": 0, "b": [0]}, "has 1 values"),
        ({"a": 0, "b": [0, np.nan]}, "NaN"),
    ],
)
def test_a_value_outside_the_space_is_named(value, message):
    with pytest.raises(InputError, match=message):
        Codec.from_space(spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,)))).encode(value)


def test_a_dict_key_is_one_factor_and_so_is_each_entry_of_a_vector():
    state = spaces.Dict(arm=spaces.Box(-1, 1, (3,)), grip=spaces.Discrete(2))
    factors = Factors.from_spaces(state, spaces.Box(-1, 1, (3,)), action={"reach": [2, 0]})
    assert [(f.name, f.type, f.columns) for f in (*factors.state, *factors.action)] == [
        ("arm", "continuous", (0, 1, 2)),
        ("grip", "categorical", (3,)),
        ("reach", "continuous", (2, 0)),
        ("a1", "continuous", (1,)),
    ]


@pytest.mark.parametrize(
    ("state", "message"),
    [({"x": 5}, "column 5"), ({"x": 0, "y": [0, 1]}, "in 'x' and 'y'"), ({"a0": 0}, "two factors")],
)
def test_a_wrong_declaration_is_refused(state, message):
    with pytest.raises(InputError, match=message):
        Factors.from_spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), state)
