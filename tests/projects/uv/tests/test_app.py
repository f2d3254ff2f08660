from pathlib import Path

from greeting import greet


def test_greets_in_the_container():
    assert greet("you") == "hello, you"
    assert Path("/.dual-runtime").is_dir()
