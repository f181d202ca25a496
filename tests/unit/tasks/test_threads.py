"""Long work has a bounded number of threads, and holds up no short work."""

import asyncio
import threading

from hullbox.tasks.threads import MAX_LONG_THREADS, to_long_thread


def test_short_work_runs_while_every_long_thread_is_taken():
    may_end = threading.Event()

    def work():
        assert may_end.wait(60)
        return threading.get_ident()

    async def run():
        long_work = asyncio.gather(*(to_long_thread(work) for _ in range(100)))
        await asyncio.sleep(0)
        await asyncio.to_thread(may_end.set)
        return await long_work

    assert len(set(asyncio.run(run()))) == MAX_LONG_THREADS
