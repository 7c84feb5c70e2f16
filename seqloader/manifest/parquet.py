"""Manifests as Parquet files."""

from __future__ import annotations

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import listed
from .formats import METADATA_KEY, FormatError, check_shape, check_unpacked_size, metadata, recorded_path_columns

_ROWS_AT_ONCE = 1024  # a repeated value is stored once, so only decoding shows the true size
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)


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
    tensors = {name: tensor for name in df.columns if (tensor := _as_tensor(df[name])) is not None}
    plain = df.drop(columns=list(tensors))
    if mixed := [name for name, cells in plain.items() if _mixes_text_and_bytes(cells)]:
        raise FormatError(f"cannot hold column {listed(mixed)}, which has both text and bytes. Save as .pkl.")
    try:
        table = pa.Table.from_pandas(plain, preserve_index=False)
    except _CONVERSION_ERRORS:
        unsupported = [name for name in plain.columns if not _is_convertible(plain[name])]
        raise FormatError(
            f"cannot hold column {listed(unsupported)}: Parquet needs cells of one type, arrays of one shape and "
            "valid Unicode. Save as .pkl, or drop the column."
        ) from None
    columns = dict(zip(plain.columns, table.columns, strict=True)) | tensors
    table = pa.table({name: columns[name] for name in df.columns}, metadata=table.schema.metadata)
    check_unpacked_size(table.nbytes)
    recorded = {**table.schema.metadata, METADATA_KEY: json.dumps(metadata(path_columns))}
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(table.replace_schema_metadata(recorded), sink)
    except _CONVERSION_ERRORS as error:
        raise FormatError(f"cannot hold one of the columns ({error}). Save as .pkl.") from None
    return bytes(sink.getvalue()), [field.name for field in table.schema if _loses_categories(field.type)]


def _as_tensor(cells: pd.Series) -> pa.Array | None:
    """A column of matrices of one shape and dtype, which Arrow does not convert by itself."""
    first = cells.iloc[0]
    if not isinstance(first, np.ndarray) or first.ndim < 2 or first.dtype.kind not in "iuf" or not first.size:
        return None
    if not first.dtype.isnative:
        return None
    if all(isinstance(cell, np.ndarray) and (cell.shape, cell.dtype) == (first.shape, first.dtype) for cell in cells):
        values = pa.FixedSizeListArray.from_arrays(np.stack(cells.tolist()).ravel(), first.size)
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type.value_type, first.shape), values)
    return None


def _mixes_text_and_bytes(cells: pd.Series) -> bool:
    """Arrow would store the text as bytes, without a word."""
    return cells.dtype == object and {str, bytes} <= set(map(type, cells))


def _is_convertible(cells: pd.Series) -> bool:
    try:
        pa.array(cells, from_pandas=True)
    except _CONVERSION_ERRORS:
        return False
    return True


def _loses_categories(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.value_type not in (pa.string(), pa.large_string())
