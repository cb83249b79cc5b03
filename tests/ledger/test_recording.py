import json
import stat
import subprocess
import time
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from gearshift import Reply, Usage
from gearshift.database import VARIABLE, Database
from gearshift.errors import ConfigError
from gearshift.home import home
from gearshift.ledger import Ledger, LedgerError, flush, imports, recorded_thread, schema, store
from tests.helpers import assistant, user
from tests.ledger.common import configured, python, router, rows, step


def test_totals_include_the_router_and_subagents(database):
    routing = router("fast", "deep", {"fast": 0.5, "deep": 0.5}, "fast")
    scripted = routing.asker.decider.decide

    async def paid(state, decision):
        return Reply((await scripted(state, decision)).answers, usage=Usage(10, cost=0.5))

    routing.asker.decider.decide = paid
    thread = recorded_thread(routing, "t", user="u1")
    history = [user("first"), assistant("done"), user("second")]
    assert [step(thread, *history[:n]).tier for n in (1, 3, 3)] == ["fast", "deep", "deep"]
    child = recorded_thread(routing, "child", parent=thread)
    step(recorded_thread(routing, "grandchild", parent="child"), user("look"))
    assert child.root is thread

    [row] = rows(schema.threads)
    assert (row.id, row.user, row.tier, row.first_tier, row.model) == ("t", "u1", "deep", "fast", "test:large")
    assert (row.steps, row.calls, row.turns, row.fallbacks, row.complete) == (4, 4, 2, 1, True)
    assert (row.input_tokens, row.router_cost, row.cost) == (3_640, 2.0, pytest.approx(2.022))
    assert rows(schema.messages, "turn", "text") == [(1, "first"), (2, "second")]
    assert {subagent for (subagent,) in rows(schema.calls, "subagent")} == {None, "grandchild"}


def test_what_is_unknown_is_not_zero(database):
    recorded_thread(router(), "no-receipt").route_sync([user("hi")])
    unmeasured = recorded_thread(router(), "unmeasured")
    step(unmeasured)
    unmeasured.record(None)
    assert rows(schema.threads, "id", "cost", "complete") == [("no-receipt", None, False), ("unmeasured", None, False)]


def test_a_rebuilt_thread_is_one_thread_and_records_count_once(database):
    history, saved = [], None
    for said in ("one", "two", "three"):
        thread = recorded_thread(router(), "t")
        if saved:
            thread.restore(json.loads(saved))
        history += [user(said)]
        step(thread, *history)
        history += [assistant("ok")]
        saved = json.dumps(thread.save())
        assert len(rows(schema.threads)) == 1  # each read takes the same live file in again
    assert flush()
    assert rows(schema.threads, "steps", "turns", "cost") == [(3, 3, pytest.approx(0.003))]
    assert rows(schema.routes, "step") == [(1,), (2,), (3,)]
    assert not list(Database.locate().folder.glob("*.jsonl"))


def test_a_thread_first_seen_halfway_keeps_its_request():
    step(recorded_thread(router()), user("one"), assistant("ok"), user("two"))
    assert rows(schema.messages, "turn", "text") == [(1, "one"), (2, "two")]


def test_events_reach_the_routers_sinks_once():
    seen = []
    routing = router(sinks=[seen.append])
    step(recorded_thread(routing, parent=recorded_thread(routing)))
    assert routing.sinks.flush()
    assert [event.type for event in seen] == ["decision", "model-route", "usage"]


def test_awkward_text_is_kept_and_keys_are_not(database, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    step(recorded_thread(router(), "'; --\0"), user("a\0b \ud83d 日本 sk-0123456789"))
    assert rows(schema.messages, "text") == [("a\ufffdb ? 日本 [redacted]",)]


def test_a_record_that_cannot_be_stored_holds_up_no_other(database, caplog):
    thread = recorded_thread(router(), "t")
    step(thread)
    thread.record(Usage(10**30))
    step(thread)
    assert flush()
    assert rows(schema.threads, "calls") == [(2,)]
    assert str(10**30) in (Database.locate().folder / "rejected").read_text()
    assert "cannot take a record" in caplog.text


@pytest.mark.parametrize(("toml", "variable"), [("[ledger]\ntext = false", "on"), ("", "no-text")])
def test_text_can_be_left_out_of_every_file(monkeypatch, toml, variable):
    monkeypatch.setenv("GEARSHIFT_LEDGER", variable)
    thread = recorded_thread(configured(toml))
    history = [user("zebra plans"), assistant("done"), user("That is wrong, the zebra still fails")]
    assert [step(thread, *history[:n]).reason for n in (1, 3)] == ["selected", "escalated"]
    assert rows(schema.threads, "turns", "escalations") == [(2, 1)]
    assert not [path for path in home().rglob("*") if path.is_file() and b"zebra" in path.read_bytes()]


def test_nothing_is_written_unless_recording(monkeypatch):
    step(configured("[experiments.x]").thread())
    step(recorded_thread(router(), ledger=False))
    step(recorded_thread(configured("[ledger]\nenabled = false")))
    monkeypatch.setenv("GEARSHIFT_LEDGER", "off")
    step(recorded_thread(router()))
    assert not home().exists()
    monkeypatch.setenv("GEARSHIFT_LEDGER", "nope")
    with pytest.raises(ConfigError, match="on, no-text or off"):
        recorded_thread(router())


def test_files_are_private():
    step(recorded_thread(router()))
    with Ledger.open() as ledger:
        ledger.stop_arm("x", "a")
        assert {stat.S_IMODE(path.stat().st_mode) for path in [home(), *home().rglob("*")]} == {0o600, 0o700}


_STEP = """
from gearshift import Router, Tier, Price, Usage
from gearshift.ledger import recorded_thread, spool
spool.INTERVAL = 60
def step(id):
    thread = recorded_thread(Router([Tier("only", "test:m", price=Price(1, 1))]), id)
    thread.route_sync([{"role": "user", "content": "hi"}])
    thread.record(Usage(900, 100))
step("first")
assert "sqlalchemy" not in sys.modules
"""


def test_a_kill_loses_nothing():
    assert python(_STEP + "import os; os.kill(os.getpid(), 9)").wait() == -9
    [file] = Database.locate().folder.glob("*.jsonl")
    file.write_bytes(file.read_bytes() + b'[["threads", {"id": "to')
    assert rows(schema.threads, "id", "calls") == [("first", 1)]
    assert not file.exists()


def test_a_process_and_its_fork_deliver_their_own_records_as_they_end():
    forking = "import os\nif pid := os.fork():\n  os.waitpid(pid, 0)\nstep('parent' if pid else 'child')"
    process = python(_STEP + forking, stderr=subprocess.PIPE)
    assert "Traceback" not in process.communicate()[1]
    assert not list(Database.locate().folder.glob("*.jsonl"))
    assert rows(schema.threads, "id", "calls") == [("child", 1), ("first", 1), ("parent", 1)]


def test_a_postgres_outage_stops_nothing_and_loses_nothing(postgres, caplog):
    database, thread = Database.locate(), recorded_thread(router(), "t")
    step(thread)
    assert flush()
    server, name = postgres.rsplit("/", 1)
    engine = Database.locate(f"{server}/postgres").connect()
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as admin:
        admin.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        step(thread)
        assert not flush()
        with pytest.raises(LedgerError, match="not currently accepting"):
            Ledger.open()
        admin.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    engine.dispose()
    deadline = time.monotonic() + 60
    while list(database.folder.glob("*.jsonl")) and time.monotonic() < deadline:
        time.sleep(0.05)  # nobody asks: it tries again by itself
    with Ledger(database) as ledger:
        assert ledger.thread("t").calls == 2
    assert caplog.text.count("Records are kept") == 1


def test_a_missing_disk_loses_nothing(monkeypatch):
    monkeypatch.setenv(VARIABLE, "sqlite:///mounted/ledger.db")
    Path("mounted").touch()
    step(recorded_thread(router()))
    assert not flush()
    Path("mounted").unlink()
    Path("mounted").mkdir()
    assert flush()
    assert rows(schema.threads, "calls") == [(1,)]


def test_records_wait_in_memory_where_the_data_folder_cannot_be_written(monkeypatch, caplog):
    home().touch()
    monkeypatch.setenv(VARIABLE, "sqlite:///elsewhere.db")
    step(recorded_thread(router()))
    assert flush()
    assert rows(schema.threads, "calls") == [(1,)]
    assert "wait in memory" in caplog.text


@pytest.mark.parametrize("url", ["mysql://me:hunter22@127.0.0.1/x", "hunter22", "postgres://me:hunter22@127.0.0.1:x/y"])
def test_a_bad_url_is_named_without_its_password(url):
    with pytest.raises(ConfigError, match=VARIABLE) as caught:
        Ledger.open(url)
    assert "hunter22" not in str(caught.value)


def test_a_new_password_finds_the_same_spool():
    old, new = (Database.locate(f"postgres://me:{word}@db/x?password={word}") for word in ("p@ss1", "p:ss2"))
    assert old.folder == new.folder != Database.locate("postgres://me@db/y").folder
    assert "ss1" not in repr(old)


def test_the_migrations_give_the_schema(database):
    with Ledger.open() as ledger, ledger.engine.begin() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "ledger_version"})
        assert context.get_current_revision() == store.REVISION
        assert compare_metadata(context, imports.metadata) == []
        connection.execute(text("UPDATE ledger_version SET version_num = '9999'"))
    with pytest.raises(LedgerError, match="upgrade Gearshift"):
        Ledger.open()


def test_an_old_ledger_is_upgraded_with_its_rows(database, monkeypatch):
    from alembic import command

    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "0001"))
        with Ledger.open() as ledger, ledger.writing() as connection:
            connection.execute(text("INSERT INTO threads (id) VALUES ('old')"))
    assert rows(schema.threads, "id", "trace_project") == [("old", None)]
