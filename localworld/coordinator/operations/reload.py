"""Moving to new code. The old workers stay until new ones have shown that it loads."""

from localworld.coordinator import log
from localworld.coordinator.operations.router import operation
from localworld.coordinator.pool import Member, Pool
from localworld.coordinator.queue import Queue
from localworld.frames import Message
from localworld.workers.protocol import Role


class Reload:
    def __init__(self, pool: Pool, queue: Queue) -> None:
        self._pool = pool
        self._queue = queue

    @operation("world.reload")
    async def reload(self) -> Message:
        pool = self._pool
        launcher = pool.launcher.with_new_code()
        on_trial: list[Member] = []
        greetings: list[Message] = []
        try:
            for role in (Role.WORKFLOW, Role.STEP):
                on_trial.append(pool.launch_on_trial(role, launcher))
            for member in on_trial:
                assert member.trial
                greetings.append(await member.trial)
            pool.replace_all(dict(zip(on_trial, greetings, strict=True)), launcher)
        finally:
            if pool.launcher is not launcher:
                launcher.close()
            for member in on_trial:
                if member.trial:
                    pool.dismiss(member, member.worker.kill)
        self._queue.bring_back_stalled()
        log.logger.info("reloaded; running steps finish on the old code")
        return {"workflows": [spec["name"] for spec in greetings[0]["workflows"]]}
