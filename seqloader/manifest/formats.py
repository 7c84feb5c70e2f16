"""The limits and compression of a stored manifest, and the formats that libraries parse: Parquet and JSON."""

import base64
import bz2
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import listed
from .columns import as_text, text_column
from .names import has_image_suffix

MAX_BYTES = 1 << 30  # also after decompression
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
FORMAT_VERSION = 1
METADATA_KEY = "seqloader"

_CHUNK_BYTES = 1 << 22
_DECOMPRESSION_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ROWS_AT_ONCE = 1024  # a repeated value is stored once, so only decoding shows the true size
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
# JSON below a comment is recognised too, so that its error does not speak of CSV.
_JSON_START = re.compile(r"""\s*(?:(?:#|//|```).*\n\s*)*(\{\s*["'}]|\[\s*[\[{"\]])""")
_JSON_VALUE = re.compile(r"[^\s\ufeff\x1a]")  # Files that were joined end to end each bring their BOM.
_ANNOTATIONS = {("images", "annotations"): "COCO", ("images", "categories"): "COCO", ("shapes", "imagePath"): "LabelMe"}


class FormatError(Exception):
    """Its message continues a sentence that starts with the file's path, as in "is cut off. Copy it again."

    `load_manifest` and `save_manifest` know the path, and turn this into a `ManifestError`.
    """


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FormatError(f"is past the limit of {limit:,} {what}. Divide the manifest into several files.")


def check_shape(rows: int, columns: int = 1) -> None:
    check_limit(rows, MAX_ROWS, "rows")
    check_limit(rows * columns, MAX_CELLS, "cells")


def check_unpacked_size(size: int) -> None:
    check_limit(size, MAX_BYTES, "bytes after decompression")


def metadata(path_columns: list[str]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "path_columns": path_columns}


def recorded_path_columns(stored: Any) -> list[str] | None:
    """The path columns that `save_manifest` noted, or None for another writer's file."""
    if stored is None:
        return None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FormatError(
            f"has format version {version}, but this seqloader reads up to {FORMAT_VERSION}. Upgrade seqloader."
        )
    if not isinstance(version, int) or not isinstance(stored.get("path_columns"), list):
        raise FormatError("has damaged seqloader metadata. Save it again.")
    return list(stored["path_columns"])


def decompressed(data: bytes) -> bytes:
    """`data` without its compression, which is recognised by content. pandas would unpack it without a limit."""
    try:
        for magic, opener in _OPENERS.items():
            if re.match(magic, data):
                # A first pass only counts, so that a file past the limit is refused without the memory to hold it.
                size = 0
                with opener(io.BytesIO(data)) as stream:
                    while chunk := stream.read(_CHUNK_BYTES):
                        size += len(chunk)
                        check_unpacked_size(size)
                with opener(io.BytesIO(data)) as stream:
                    data = stream.read(size)
    except (*_DECOMPRESSION_ERRORS, tarfile.TarError) as error:
        raise FormatError(f"cannot be decompressed ({error}). Copy or save it again.") from None
    return data


def _open_zip(file: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(file)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FormatError("is a spreadsheet's workbook. Save its sheet as CSV.")
    return archive.open(_only_file([name for name in archive.namelist() if not name.endswith("/")]))


def _open_tar(file: io.BytesIO) -> Any:
    archive = tarfile.TarFile(fileobj=file)
    return archive.extractfile(_only_file([member.name for member in archive if member.isfile()]))


def _only_file(names: list[str]) -> str:
    names = [name for name in names if not name.rpartition("/")[2].startswith("._")]
    if len(names) != 1:
        raise FormatError(f"is an archive of {len(names):,} files. Unpack it, and pass the manifest.")
    return names[0]


_OPENERS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
    rb"PK\x03\x04": _open_zip,
    rb"(?s).{257}ustar[\0 ]": _open_tar,  # last, since it may lie inside one of the others
}


def read_parquet(data: bytes) -> tuple[pd.DataFrame, list[str] | None]:
    """The DataFrame, and its path columns if the file names them."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        recorded = (file.schema_arrow.metadata or {}).get(METADATA_KEY.encode(), b"null")
        path_columns = recorded_path_columns(json.loads(recorded))
        return _to_pandas(_read_within_limits(file)), path_columns
    except MemoryError:
        raise
    except (*_CONVERSION_ERRORS, OSError, LookupError, AttributeError) as error:
        raise FormatError(f"is a cut-off or damaged Parquet file ({error}). Copy or save it again.") from None


def _read_within_limits(file: pq.ParquetFile) -> pa.Table:
    layout = file.metadata
    check_shape(layout.num_rows, layout.num_columns)
    check_unpacked_size(sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)))
    size = 0
    for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
        # Every batch of a Categorical column carries all of the categories.
        size += sum(getattr(column, "indices", column).nbytes for column in batch.columns)
        check_unpacked_size(size)
    table = file.read(use_threads=False)
    table.validate(full=True)  # Reading does not check that text is UTF-8.
    return table


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    tensors = [field.name for field in table.schema if isinstance(field.type, pa.FixedShapeTensorType)]
    df = table.drop_columns(tensors).to_pandas(use_threads=False)
    if df.columns.empty:
        df = pd.DataFrame(index=range(table.num_rows))
    for name in tensors:
        arrays = table[name].combine_chunks().to_numpy_ndarray().copy()
        df.insert(min(table.column_names.index(name), df.shape[1]), name, list(arrays))
    return df


def write_parquet(df: pd.DataFrame, path_columns: list[str]) -> tuple[bytes, list[str]]:
    """The file's bytes, and the columns that will lose their categories."""
    columns = {name: _arrow_column(df[name], name) for name in df.columns}
    tensors = [name for name, column in columns.items() if isinstance(column.type, pa.FixedShapeTensorType)]
    sink = pa.BufferOutputStream()
    try:
        dtypes = pa.Schema.from_pandas(df.drop(columns=tensors), preserve_index=False).metadata
        table = pa.table(columns, metadata={**dtypes, METADATA_KEY: json.dumps(metadata(path_columns))})
        check_unpacked_size(table.nbytes)
        pq.write_table(table, sink)
    except _CONVERSION_ERRORS as error:
        raise FormatError(f"cannot hold one of the columns ({error}). Save as .pkl.") from None
    return bytes(sink.getvalue()), [field.name for field in table.schema if _loses_categories(field.type)]


def _arrow_column(cells: pd.Series, name: str) -> pa.Array:
    first = cells.iloc[0]
    is_matrix = isinstance(first, np.ndarray) and first.ndim > 1 and first.size > 0
    if is_matrix and first.dtype.kind in "iuf" and first.dtype.isnative:  # which Arrow does not convert by itself
        kinds = {isinstance(cell, np.ndarray) and (cell.shape, cell.dtype) for cell in cells}
        if len(kinds) == 1:
            values = pa.FixedSizeListArray.from_arrays(np.stack(cells.tolist()).ravel(), first.size)
            return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type.value_type, first.shape), values)
    if cells.dtype == object and {str, bytes} <= set(map(type, cells)):  # Arrow would store the text as bytes.
        raise FormatError(f"cannot hold column {name!r}, which has both text and bytes. Save as .pkl.")
    try:
        return pa.array(cells, from_pandas=True)
    except _CONVERSION_ERRORS:
        raise FormatError(
            f"cannot hold column {name!r}: Parquet needs cells of one type, arrays of one shape and valid Unicode. "
            "Save as .pkl, or drop the column."
        ) from None


def _loses_categories(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.value_type not in (pa.string(), pa.large_string())


def is_json(data: bytes) -> bool:
    return _JSON_START.match(data[:4096].decode(json.detect_encoding(data), "ignore")) is not None


def read_json(text: str) -> pd.DataFrame:
    """A row for each record, whether they are in a list or each on a line."""
    decoder, records, position = json.JSONDecoder(), [], 0
    try:
        while value_start := _JSON_VALUE.search(text, position):
            record, position = decoder.raw_decode(text, value_start.start())
            records.append(record)
            check_shape(len(records))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"is not valid JSON ({error}). Correct it, or copy it again if it was cut off.") from None
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    elif len(records) == 1 and isinstance(records[0], dict):
        _refuse_document(records[0])
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise FormatError(
                f"has {record!r:.60} as row {row}. Write each row with the names of its columns, as in "
                '{"image": "a.jpg", "mask": "a.png"}.'
            )
    names = dict.fromkeys(name for record in records for name in record)
    check_shape(len(records), len(names))
    return pd.DataFrame({name: _json_column([record.get(name) for record in records], name) for name in names})


def _refuse_document(only: dict[str, Any]) -> None:
    """A file of one object may be a manifest of one row, but is more often something else."""
    for keys, name in _ANNOTATIONS.items():
        if only.keys() >= set(keys):
            raise FormatError(
                f'holds {name} annotations, not a manifest. Read it with the recipe "{name}" in docs/recipes.md.'
            )
    cells = [_json_picture(cell, name) for name, cell in only.items()]
    has_picture = any(isinstance(cell, bytes) or has_image_suffix(as_text(cell)) for cell in cells)
    if not has_picture and any(isinstance(cell, list | dict) for cell in cells):
        raise FormatError(
            f"is one JSON object, with the keys {listed(only)}, where a list of records was expected. Make a "
            'DataFrame of its rows, and save that with to_json(path, orient="records").'
        )


def _json_column(cells: list[Any], name: str) -> pd.Series:
    cells = [_json_picture(cell, name) for cell in cells]
    if set(map(type, cells)) == {int, type(None)}:  # As floats, long ids would lose their last digits.
        return pd.Series(cells, dtype=object)
    return text_column(cells)


def _json_picture(cell: Any, column: str) -> Any:
    """Hugging Face's `{"bytes": ..., "path": ...}` as its bytes or else its path. Other cells stay as they are."""
    if not isinstance(cell, dict) or not cell or not cell.keys() <= {"bytes", "path"}:
        return cell
    try:
        return base64.b64decode(cell.get("bytes") or "", validate=True) or cell.get("path")
    except (ValueError, TypeError):
        raise FormatError(f"has bytes in column {column!r} that are not Base64. Save the set as Parquet.") from None
