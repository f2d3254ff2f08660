"""A list of notes, kept in the Postgres of compose.yaml."""

from pathlib import Path

from flask import Flask, abort, request
from pg8000.native import Connection

app = Flask(__name__)
app.config["DATABASE"] = "notes"
app.json.sort_keys = False
app.json.compact = True


def connect() -> Connection:
    return Connection(host="localhost", port=5432, user="notes", password="notes", database=app.config["DATABASE"])


def query(sql: str, **parameters: str) -> list[dict]:
    with connect() as db:
        rows = db.run(sql, **parameters)
        return [dict(zip((column["name"] for column in db.columns), row)) for row in rows]


@app.get("/")
def list_notes():
    return query("SELECT * FROM notes ORDER BY id")


@app.post("/")
def add_note():
    text = request.form.get("text", "").strip()
    if not text:
        abort(400, "A note needs a text.")
    return query("INSERT INTO notes (text) VALUES (:text) RETURNING *", text=text)[0], 201


@app.cli.command()
def migrate() -> None:
    """Apply the files in migrations/ that this database has not had."""
    with connect() as db:
        db.run("CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY)")
        for file in sorted(Path(app.root_path, "migrations").glob("*.sql")):
            db.run("BEGIN")
            if db.run("INSERT INTO migrations VALUES (:name) ON CONFLICT DO NOTHING RETURNING name", name=file.name):
                db.run(file.read_text())
                print(f"applied {file.name}")
            db.run("COMMIT")
