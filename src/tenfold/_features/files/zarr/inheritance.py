"""What a saved array takes from the one that it replaces: every setting that changes no reader's values."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import DTypeError
from tenfold._features.files import packing
from tenfold._features.files.members import Member
from tenfold._features.files.zarr import calls, dimensions, fills, folders
from tenfold._features.files.zarr.folders import Document
from tenfold._graph.node import Node
from tenfold._structure import saved

_LOSSLESS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c", "fletcher32"}


def _is_lossless(codec: Any, is_alike: bool, dtype: DType) -> bool:
    """Whether a codec keeps every value. Some are set up for one dtype and rank, which `is_alike` says are the same."""
    described = codec.get_config() if hasattr(codec, "get_config") else codec.to_dict()
    name = str(described.get("id") or described["name"]).removeprefix("numcodecs.")
    if name == "delta":
        settings = described.get("configuration", described)
        types = {np.dtype(settings.get(key) or dtype) for key in ("dtype", "astype")}
        return is_alike and dtype.kind in "iu" and types == {dtype}
    return name in _LOSSLESS or (is_alike and name in ("shuffle", "transpose", "packbits"))


def _suits(edges: Shape, before: Shape, shape: Shape) -> bool:
    """Whether chunks with these edges, chosen for the shape `before`, suit a new shape.

    An edge that was the whole axis says nothing of another length, and one much longer than the axis would be mostly
    padding.
    """
    return len(before) == len(shape) and all(
        [new == old or (edge != old and new >= min(edge, old)) for edge, old, new in zip(edges, before, shape)]  # noqa: B905
    )


def _layout(old: Any, node: Node) -> dict[str, Any]:
    """The old array's codecs, chunks and chunk keys, where they may stay."""
    is_alike = old.dtype == node.dtype and old.ndim == len(node.shape)
    codecs: Any = [*old.filters, *old.compressors]
    filters, compressors = (
        [x for x in own if _is_lossless(x, is_alike, node.dtype)] for own in (old.filters, old.compressors)
    )
    is_compressed = bool(codecs) or (old.serializer is not None and old.serializer.to_dict()["name"] != "bytes")
    is_lost = is_compressed and not compressors and (not codecs or len(filters) < len(codecs))
    found: Document = {"filters": filters or None, "compressors": "auto" if is_lost else compressors or None}
    if old.metadata.zarr_format == 2:
        found["order"] = old.order
        found["chunk_key_encoding"] = {"name": "v2", "separator": old.metadata.dimension_separator}
    else:
        found["chunk_key_encoding"] = old.metadata.chunk_key_encoding
    if _suits(old.shards or old.chunks, old.shape, node.shape):
        found |= {"chunks": old.chunks, "shards": old.shards}
    return found


def attributes_of(old: Document) -> dict[str, Any]:
    """The attributes that any replacement of an array or group keeps."""
    dropped = (dimensions.KEY, *[saved.KEY] * folders.is_tiled(old))
    return {key: x for key, x in packing.without_packing(old.get("attributes", {})).items() if key not in dropped}


def _coding(name: str, old: Any, node: Node, decode: bool) -> dict[str, Any]:
    """The attributes and the fill value, where the old ones may stay."""
    try:
        packed, is_plain = (found := packing.packing_of(fills.attributes_of(old), old.dtype)), found is None
    except (ValueError, TypeError):  # attributes that make no sense are not passed on
        packed, is_plain = None, False
    is_same_type = old.dtype.newbyteorder("=") == node.dtype
    if packed and not decode and not is_same_type:
        raise DTypeError(f"{name} stores {old.dtype}, so decode=False cannot save {node.dtype} in it. Use astype.")
    if packed and decode and packed.is_scaled and is_same_type and node.dtype.kind in "iu":
        raise DTypeError(
            f"{name} packs its values into {old.dtype}, and this tensor is {node.dtype} too. If it is packed, save it "
            "with decode=False. If it holds the values themselves, convert it to another dtype."
        )
    if is_same_type and (is_plain or not decode):
        return {"attributes": dict(old.attrs), "fill_value": old.metadata.fill_value}
    return {"fill_value": old.metadata.fill_value} if is_same_type and not fills.fill_value_masks(old) else {}


def details(name: str, old: Document, member: Member, version: int, decode: bool) -> dict[str, Any]:
    """The keywords for `zarr.create_array`, to save a member over the array that `old` describes."""
    found: Document = {
        "zarr_format": version,
        "compressors": "auto",
        "attributes": attributes_of(old),
        "fill_value": None,
    }
    array = None
    with contextlib.suppress(calls.MALFORMED):
        array = calls.array_at(name, old) if old.get("node_type") == "array" else None
    if array is not None and array.metadata.zarr_format == version and isinstance(node := member.value, Node):
        found |= _layout(array, node) | _coding(name, array, node, decode)
    if member.chunks is not None:
        found |= {"chunks": member.chunks, "shards": None}
    if member.compressors is not ...:
        found["compressors"] = member.compressors
    found["attributes"] = {**found["attributes"], **calls.as_json(name, member.attributes)}
    if (names := member.dimension_names) is None:
        return found
    if version == 3:
        return found | {"dimension_names": names}
    if dimensions.KEY not in old.get("attributes", {}):  # with names, xarray would take the fill value for missing
        found["fill_value"] = None
    return found | {"attributes": {**found["attributes"], dimensions.KEY: list(names)}}
