"""Faust's restoring of the table, kept from finishing when it has not."""

from inspect import iscoroutine
from typing import Any

from faust.tables import manager, recovery
from faust.types import TP


class Recovery(recovery.Recovery):
    _is_abandoned = False

    def abandon(self) -> None:
        """The partitions are being revoked. The run in progress ends at its next step."""
        self._is_abandoned = True

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], newly: set[TP], generation_id: int = 0) -> None:
        await super().on_rebalance(assigned, revoked, newly, generation_id)
        self._is_abandoned = False

    @property
    def is_current(self) -> bool:
        """Whether the run in progress is for the partitions that this worker has now."""
        return not self._is_abandoned and not self.signal_recovery_start.is_set()

    async def _wait(self, coro: Any, timeout: float | None = None) -> None:
        """Faults: a run outlives a revocation, swallows being interrupted, and then declares the worker ready.
        And a step that times out stops recovery for good, as if the worker were shutting down."""
        if self.is_current:
            await super()._wait(coro)
        elif iscoroutine(coro):
            coro.close()
        if not self.is_current:
            raise recovery.RebalanceAgain


class TableManager(manager.TableManager):
    def __init__(self, app: Any, **kwargs: Any) -> None:
        super().__init__(app, **kwargs)
        self._recovery = Recovery(app, self, beacon=self.beacon, loop=self.loop)

    async def on_start(self) -> None:
        """As Faust's, less a second's sleep."""
        await self._update_channels()
        await self.recovery.start()
