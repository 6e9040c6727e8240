"""The directory backend: one JSON file per record. See docs/internals/storage.md."""

from localworld.backends.files.backend import FilesBackend
from localworld.backends.files.disk import Disk

__all__ = ["Disk", "FilesBackend"]
