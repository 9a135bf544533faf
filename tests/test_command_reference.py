from recipes.command_reference import REFERENCE_PATH, render_reference


def test_the_command_reference_is_current():
    assert REFERENCE_PATH.read_text("utf-8") == render_reference(), "run python -m recipes.command_reference"
