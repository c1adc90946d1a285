"""Carries calls from the driver to the learner's ranks, which Ray Train owns and gives no handle to."""

import asyncio
from typing import Any


class Mailbox:
    def __init__(self, ranks: int) -> None:
        self._calls: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(ranks)]
        self._replies: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()

    async def call(self, calls: list[Any]) -> list[Any]:
        """Give each rank its call, and wait for all their replies."""
        self.post(calls)
        replies: dict[int, Any] = {}
        while len(replies) < len(calls):
            rank, reply = await self._replies.get()
            if isinstance(reply, Exception):
                raise reply  # at once: the other ranks may be waiting for this one in a collective
            replies[rank] = reply
        return [replies[rank] for rank in range(len(calls))]

    def post(self, calls: list[Any]) -> None:
        for queue, call in zip(self._calls, calls, strict=True):
            queue.put_nowait(call)

    async def pull(self, rank: int, replies: list[Any]) -> Any:
        """Hand in the reply to the last call, if there was one, and wait for the next."""
        for reply in replies:
            self._replies.put_nowait((rank, reply))
        return await self._calls[rank].get()
