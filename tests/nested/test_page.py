from tests.nested.page import PAGE, render


def test_the_list_of_operations_is_current():
    assert PAGE.read_text() == render(), "run python -m tests.nested.page"
