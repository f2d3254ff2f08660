import pytest

from app import app, connect


@pytest.fixture
def client(monkeypatch):
    """A client of the app, on a new database beside the one for development."""
    with connect() as db:
        db.run("DROP DATABASE IF EXISTS notes_test")
        db.run("CREATE DATABASE notes_test")
    monkeypatch.setitem(app.config, "DATABASE", "notes_test")
    app.test_cli_runner().invoke(args="migrate", catch_exceptions=False)
    return app.test_client()


def test_a_note_is_kept(client):
    assert client.post("/", data={"text": "it's late"}).status_code == 201
    assert [note["text"] for note in client.get("/").json] == ["it's late"]


def test_an_empty_note_is_refused(client):
    assert client.post("/", data={"text": " "}).status_code == 400
    assert client.get("/").json == []
