"""What a back end must provide. Addresses and streams are integers; stream 0 is the default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ptxjit.compiler import Compiled
from ptxjit.lowering.target import Target
from ptxjit.runtime.launch_shape import LaunchShape


class Program(ABC):
    """A kernel that is loaded on a device."""

    @abstractmethod
    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        """Queue a launch. `words` are the leaves of the arguments, as 64 unsigned bits each.

        `mailbox` and `token` matter only to a kernel that reports; see `lowering.checks`.
        """


class Device(ABC):
    name: str
    compute_capability: tuple[int, int]
    max_shared_bytes: int  # For one block, static and dynamic together.
    target: Target

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Device memory, aligned to 256 bytes."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Release device memory once queued work is done with it. May run in any thread."""

    @abstractmethod
    def allocate_host(self, nbytes: int) -> int:
        """Host memory that kernels can use at the same address."""

    @abstractmethod
    def free_host(self, address: int) -> None: ...

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        """Queue a copy in any direction. Host memory must live until the stream is waited for."""

    @abstractmethod
    def load(self, compiled: Compiled) -> Program: ...

    @abstractmethod
    def create_stream(self) -> int: ...

    @abstractmethod
    def destroy_stream(self, stream: int) -> None: ...

    @abstractmethod
    def wait(self, stream: int | None) -> None:
        """Block until a stream's work is done, or with None, all the device's work."""
