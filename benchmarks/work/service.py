"""An HTTP service on loopback that answers after a given time, at next to no cost to the machine. It prints its port.

A GET is told how many calls, and how many bytes, came since the last one.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

sizes: list[int] = []


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            request = await reader.readuntil(b"\r\n\r\n")
            if request.startswith(b"CONNECT"):
                break
            length = re.search(rb"(?i)content-length: *(\d+)", request)
            asked = await reader.readexactly(int(length[1]) if length else 0)
            if request.startswith(b"GET"):
                body = json.dumps([len(sizes), sum(sizes)]).encode()
                sizes.clear()
            else:
                sizes.append(len(request) + len(asked))
                await asyncio.sleep(float(sys.argv[1]))
                body = json.dumps({"label": "refund" if b"refund" in asked else "other"}).encode()
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
