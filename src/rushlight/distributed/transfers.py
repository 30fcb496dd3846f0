"""The steps that operations are made of. MPI moves bytes, so every dtype travels alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from zlib import crc32

from rushlight.core.conjugated import Conjugated
from rushlight.core.devices import CPU, META, strided
from rushlight.core.spec import Spec
from rushlight.core.storage import READ_ONLY, read_only_error
from rushlight.core.tensor import Tensor, alias, make
from rushlight.distributed.work import DistError, Steps, Transfer
from rushlight.engine.backend import empty
from rushlight.engine.backend.arrays import to_array

if TYPE_CHECKING:
    from rushlight.distributed.groups import ProcessGroup

Block = Tensor | bytes | bytearray  # a tensor here is flat, contiguous and on the CPU

PIECE = 1 << 30  # before MPI 4, a count has 32 bits
GREETING = 128  # bytes: a number, and then a title
_BULK = 1 << 13


def check(name: str, tensors: Sequence[Any], written: bool = False) -> None:
    """Refuse, before any other rank is involved, what could not be sent or received."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} expects a tensor, not {type(tensor).__name__}")
        spec = tensor._spec
        if spec.layout is not strided or spec.device is META:
            raise NotImplementedError(f"{name} does not support sparse or meta tensors")
        if spec.dtype is not tensors[0]._spec.dtype:
            raise ValueError(f"{name}: {tensors[0]._spec} and {spec} differ in dtype")
        if written and tensor._storage.access == READ_ONLY:
            raise read_only_error()
        if written and spec.overlaps:
            raise RuntimeError(
                f"{name} can't write to a {spec} tensor that overlaps itself; clone() it"
            )


def counted(tensor: Tensor) -> str:
    return f"{tensor._spec.numel} {tensor._spec.dtype.name}"


def _flat(tensor: Tensor) -> Tensor:
    return make(Spec(tensor._spec.dtype, (tensor._spec.numel,)), tensor._storage, tensor._offset)


def _is_block(tensor: Tensor) -> bool:
    spec = tensor._spec
    return spec.contiguous and spec.device is CPU and type(tensor._storage) is not Conjugated


def block_like(tensor: Tensor) -> Tensor:
    return empty(Spec(tensor._spec.dtype, (tensor._spec.numel,)))


def outgoing(tensor: Tensor, apart_from: Iterable[Tensor] = ()) -> Tensor:
    """The elements as a block: the tensor's own memory if that will do, or else a copy."""
    spec, address = tensor._spec, tensor._storage.address
    shared = any(other._storage.address == address for other in apart_from)
    if _is_block(tensor) and not shared:
        return _flat(tensor)
    return _flat(empty(Spec(spec.dtype, spec.shape)).copy_(alias(tensor)))


def incoming(tensor: Tensor) -> Tensor:
    """A block to fill, and then to give to `deliver`."""
    return _flat(tensor) if _is_block(tensor) else block_like(tensor)


def deliver(tensor: Tensor, block: Tensor) -> None:
    """Make the block's elements the tensor's. Autograd notes the write, but records nothing."""
    if block._storage is tensor._storage and block._offset == tensor._offset:
        tensor._storage.note_write()
    else:
        alias(tensor).copy_(block.view(tensor._spec.shape))


def octets(block: Block) -> memoryview:
    return memoryview(to_array(block).view("uint8") if isinstance(block, Tensor) else block)


def _pieces(block: Block) -> list[memoryview]:
    whole = octets(block)
    return [whole[start : start + PIECE] for start in range(0, len(whole), PIECE)]


def exchange(
    comm: Any, sends: Mapping[int, Block], receives: Mapping[int, Block], tag: int = 0
) -> Transfer:
    """Send and receive blocks, by rank, all at once."""
    requests, peers, size = [], list[Sequence[int]](), 0
    for post, blocks in ((comm.Irecv, receives), (comm.Isend, sends)):
        for peer, block in blocks.items():
            for piece in _pieces(block):
                requests.append(post(piece, peer, tag))
                peers.append((peer,))
                size = max(size, len(piece))
    return Transfer(requests, peers, size > _BULK)


def spread(group: ProcessGroup, block: Block, root: int) -> Transfer:
    """Give every rank the root's block."""
    requests = [group.comm.Ibcast(piece, root) for piece in _pieces(block)]
    return Transfer(requests, [group.others] * len(requests), is_bulk=True)


def greeting(title: str, number: int) -> bytes:
    text, room = title.encode(), GREETING - 8
    if len(text) > room:
        text = text[: room - 15] + b"... (#%08x)" % crc32(text)
    return number.to_bytes(8, "little") + text.ljust(room)


def read_greeting(message: bytes | bytearray) -> tuple[str, int]:
    return message[8:].decode(errors="replace").rstrip(), int.from_bytes(message[:8], "little")


def greet(group: ProcessGroup, title: str, number: int = 0) -> Steps[list[int]]:
    """Wait for every rank, raise unless all gave the same title, and return their numbers."""
    own = greeting(title, number)
    heard = {peer: bytearray(GREETING) for peer in group.others}
    yield exchange(group.comm, dict.fromkeys(heard, own), heard)
    for peer, theirs in heard.items():
        if theirs[8:] != own[8:]:
            raise DistError(
                f"the ranks' calls differ: rank {group.ranks[group.own]} called {title}, but rank "
                f"{group.ranks[peer]} called {read_greeting(theirs)[0]}"
            )
    return [int.from_bytes(heard.get(rank, own)[:8], "little") for rank in range(group.size())]


def share_bytes(
    group: ProcessGroup, title: str, data: bytes, root: int | None = None
) -> Steps[list[bytes | bytearray]]:
    """Every rank's data, for all ranks or for `root` alone."""
    sizes = yield from greet(group, title, len(data))
    takers = [peer for peer in group.others if root in (None, peer)]
    givers = group.others if root in (None, group.own) else ()
    heard = {peer: bytearray(sizes[peer]) for peer in givers}
    yield exchange(group.comm, dict.fromkeys(takers, data), heard)
    return [heard.get(rank, data) for rank in range(group.size())]
