"""The queue in front of the server's threads."""

import asyncio
import threading

from imagenorm.server.limits import Lane
from imagenorm.server.service import status_of


def test_a_full_queue_answers_429_and_takes_requests_again_once_it_drains():
    async def crowd():
        lane, go = Lane("requests", threads=1, queue=2), threading.Event()
        tasks = [asyncio.ensure_future(lane.run(lambda: go.wait(60))) for _ in range(5)]
        await asyncio.wait(tasks[3:])
        go.set()
        return await asyncio.gather(*tasks, return_exceptions=True), await lane.run(lambda: "served")

    answers, later = asyncio.run(crowd())
    assert answers[:3] == [True] * 3 and later == "served"
    assert [status_of(error) for error in answers[3:]] == [
        (429, "2 requests are waiting already. Try again shortly.")
    ] * 2
