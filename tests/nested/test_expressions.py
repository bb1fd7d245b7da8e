import pytest

from tests.nested.families import EXPRESSIONS
from tests.nested.oracle import check


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_equals_the_loop(text):
    check(text, [3, 7, 2, 3, 5])
