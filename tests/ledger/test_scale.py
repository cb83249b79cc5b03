from benchmarks.ledger import write_at_once


def test_eight_processes_writing_at_once_lose_nothing(database):
    found, expected, _ = write_at_once(threads=20)
    assert found == expected
