"""The systems of the fault campaign that are code. Each asks the campaign's service, whose port stands for PORT."""

# It fails on a stream that breaks off, so any wrong output is Sevenlink's.
ASKS_A_MODEL = """
import json
import httpx

client = httpx.Client(verify=False, trust_env=False, timeout=None)

def answer(case, config):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "?"}], "number": case["number"]}
    with client.stream("POST", "http://127.0.0.1:PORT/v1/chat/completions", json=body) as reply:
        *events, last = (line.removeprefix("data: ") for line in reply.raise_for_status().iter_lines() if line)
    assert last == "[DONE]"
    return "".join(json.loads(each)["choices"][0]["delta"]["content"] for each in events)
"""

# A forked worker, as of `multiprocessing`, has all descriptors of the run and outlives it. The trial ends it.
FORKS = """
import itertools, os, time

def answer(case, config, ask=answer, calls=itertools.count()):
    if next(calls) == 0:
        if (pid := os.fork()) == 0:
            time.sleep(1200)
            os._exit(0)
        open(os.path.join(os.environ["TMPDIR"], f"fork-{pid}"), "w").close()
    return ask(case, config)
"""

# Both a program and a module. Its child process never ends by itself. It imports little, so that it starts quickly.
PROGRAM = r"""
import _socket, os, sys

os.posix_spawnp("sleep", ["sleep", "1200"], os.environ, file_actions=[(os.POSIX_SPAWN_CLOSE, n) for n in (1, 2)])

def answer(case):
    body = b'{"number": %d}' % case["number"]
    connection, reply = _socket.socket(), b""
    connection.connect(("127.0.0.1", PORT))
    connection.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    while chunk := connection.recv(1 << 20):
        reply += chunk
    connection.close()
    head, text = reply.split(b"\r\n\r\n", 1)
    assert b" 200 " in head
    return text.decode("unicode_escape").strip('"')

if __name__ == "__main__":
    print(answer({"number": int("".join(filter(str.isdigit, sys.stdin.read())))}))
"""
