"""One block as bytes: an .npz file whose zip comment is a checksum of everything before it."""

import hashlib
import io
import json
import zipfile
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

_HEADER = "block.json"
_CHECKSUM_LENGTH = 64


class Address(NamedTuple):
    """Whose block it is. The checksum covers this, so a file in the wrong place counts as damaged."""

    study: str
    cell: str
    number: int


def _checksum(address: Address, body: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256("{}/{}/{}\n".format(*address).encode())
    checksum.update(body)
    return checksum.hexdigest().encode()


def encode(address: Address, outputs: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal blocks are equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps({**header, "outputs": list(outputs)}))
        for name, values in outputs.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(values), allow_pickle=False)
        archive.comment = bytes(_CHECKSUM_LENGTH)
    body = buffer.getbuffer()[:-_CHECKSUM_LENGTH]
    return b"".join([body, _checksum(address, body)])


def is_intact(address: Address, data: bytes) -> bool:
    return data[-_CHECKSUM_LENGTH:] == _checksum(address, memoryview(data)[:-_CHECKSUM_LENGTH])


def decode(data: bytes, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The outputs of an intact block, or those of them that are wanted."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        header, *members = archive.infolist()
        return {
            name: np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for name, member in zip(json.loads(archive.read(header))["outputs"], members, strict=True)
            if wanted is None or name in wanted
        }
