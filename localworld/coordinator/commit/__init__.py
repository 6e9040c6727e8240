"""Changes to runs, from a transaction to a shared sync."""

from localworld.coordinator.commit.blob_pins import BlobPins as BlobPins
from localworld.coordinator.commit.group_commit import GroupCommit as GroupCommit
from localworld.coordinator.commit.large_payloads import LargePayloads as LargePayloads
from localworld.coordinator.commit.record_cache import RecordCache as RecordCache
from localworld.coordinator.commit.run_locks import RunLocks as RunLocks
from localworld.coordinator.commit.run_transaction import RunTransaction as RunTransaction
from localworld.coordinator.commit.staged_changes import StagedChanges as StagedChanges
from localworld.coordinator.commit.sync_policy import SyncPolicy as SyncPolicy
