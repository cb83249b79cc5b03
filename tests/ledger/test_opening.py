from concurrent.futures import ThreadPoolExecutor

from gearshift.ledger import Ledger


def test_threads_may_create_different_ledgers_at_once(tmp_path):
    def create(number):
        with Ledger.open(f"sqlite:///{tmp_path}/{number}.db") as ledger:
            return list(ledger.stopped("any"))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(create, range(4))) == [[]] * 4
