from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as parse_by_the_client

from gpupin.model.formats.effective_request import Role, effective_request
from gpupin.model.formats.quantities import MAX_AMOUNT, parse_quantity, whole_number


@given(
    st.from_regex(r"\+?([0-9]{1,4}(\.[0-9]{0,3})?|\.[0-9]{1,3})", fullmatch=True),
    st.sampled_from(["", "n", "u", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "e3", "E-2"]),
)
def test_a_quantity_is_read_as_the_kubernetes_client_reads_it(number, suffix):
    assert parse_quantity(number + suffix) == parse_by_the_client(number + suffix)


@pytest.mark.parametrize("text", ["", "-1", "1K", "1gi", "1GB", "NaN", "1 Gi", "1" * 5000, "²"])
def test_a_malformed_or_negative_quantity_is_none(text):
    assert (parse_quantity(text), whole_number(text)) == (None, 0)


def test_numbers_are_quantities_too_and_huge_ones_are_capped():
    amounts = [parse_quantity(each) for each in (2, 0.5, 1e-7, "1e999", "9Ei")]
    assert amounts == [2, Decimal("0.5"), Decimal("1e-7"), MAX_AMOUNT, MAX_AMOUNT]


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ((Role.APP, Role.APP, Role.APP), 6),
        ((Role.INIT, Role.INIT, Role.APP), 3),
        ((Role.SIDECAR, Role.INIT, Role.APP), 5),
        ((Role.INIT, Role.SIDECAR, Role.APP), 4),
    ],
)
def test_a_sidecar_adds_to_all_that_start_after_it_and_an_init_container_to_none(roles, expected):
    amounts = ({"gpu": amount} for amount in (2, 3, 1))
    assert effective_request(zip(roles, amounts, strict=True)) == {"gpu": expected}
