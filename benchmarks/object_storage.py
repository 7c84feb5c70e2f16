"""A shuffled epoch from S3 with 20 ms added to every request, against reading its records one at a time.

It starts SeaweedFS (`weed`, from conda-forge) on loopback, behind a relay that adds the delay.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import seqloader as sl

from .harness import machine, print_table
from .loaders import ours
from .workloads import Job, find_workloads

_DELAY = 0.020
_ROWS = 3360
_ONE_AT_A_TIME_ROWS = 100


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def _relay(port: int, server_port: int) -> None:
    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                if data.startswith((b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")):
                    await asyncio.sleep(_DELAY)
                writer.write(data)
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))

    async def serve() -> None:
        await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())


@contextmanager
def _slow_server(folder: str) -> Iterator[None]:
    if not shutil.which("weed"):
        raise SystemExit("This benchmark needs SeaweedFS's `weed` on the PATH.")
    ports = {
        f"-{part}.port{kind}": _free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += [
        "-master.volumeSizeLimitMB=128",
        "-s3.port.iceberg=0",
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    relay_port = _free_port()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay_port}",
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1",
    )
    with ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        stack.callback(server.kill)
        relay = multiprocessing.get_context("fork").Process(target=_relay, args=(relay_port, ports["-s3.port"]))
        relay.start()
        stack.callback(relay.kill)
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["-s3.port"])):
                break
            time.sleep(0.2)
        else:
            raise SystemExit(f"SeaweedFS did not start: {' '.join(command)}")
        yield


def main() -> None:
    import s3fs

    print(machine())
    with tempfile.TemporaryDirectory() as scratch, _slow_server(scratch):
        job = Job(next(iter(find_workloads(Path(scratch)).values())), 256, Path(scratch), "uint8", rows=_ROWS)
        files = s3fs.S3FileSystem()
        files.mkdir("pairs")
        shards = sl.write_shards(
            ours.manifest(job), "s3://pairs", size=256, fields=ours.fields(job), shard_size=105, progress=False
        )
        record_bytes = sum(map(files.size, shards)) // len(job.workload.inputs)

        def one_at_a_time() -> int:
            for row in range(_ONE_AT_A_TIME_ROWS):
                files.cat_file(shards[0], start=row % 50 * record_bytes, end=(row % 50 + 1) * record_bytes)
            return _ONE_AT_A_TIME_ROWS

        def epoch(sequence: sl.TFRecordSequence) -> int:
            sequence.on_epoch_end()
            return sum(len(inputs) for inputs, _ in sequence)

        sequence = sl.TFRecordSequence("s3://pairs", **ours.fields(job))
        sequence.update(sequence.df.iloc[job.order])
        readers = {"one record at a time, not decoded": one_at_a_time, "TFRecordSequence": lambda: epoch(sequence)}
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(4):
            for name, read in readers.items():
                start = time.perf_counter()
                rates[name].append(read() / (time.perf_counter() - start))
    medians = [sorted(values[1:])[1] for values in rates.values()]
    rows = [(name, f"{rate:,.0f}", f"{rate / medians[0]:.1f}×") for name, rate in zip(rates, medians, strict=True)]
    print_table(("reader", "pairs/s", "ratio"), rows)


if __name__ == "__main__":
    main()
