"""A program that runs a command, and reports which files and addresses the command and its children use.

The arguments are the descriptor of the file to report to, and the command. It needs Linux 5.8: see seccomp_unotify(2).
It is started once for each case, so it imports little.
"""

import _thread
import ctypes
import fcntl
import os
import select
import struct
import sys

# For each processor: its AUDIT_ARCH, the number of `seccomp`, and the system calls that are reported. An ending of
# "at" means that a folder's descriptor comes before the path.
_X86 = {2: "open", 257: "open at", 437: "run at", 59: "run", 42: "connect", 49: "bind"}
_X86 |= dict.fromkeys((4, 6, 21), "stat") | dict.fromkeys((262, 269, 332, 439), "stat at")
_ARM = {56: "open at", 437: "run at", 221: "run", 203: "connect", 200: "bind"}
_ARM |= dict.fromkeys((48, 79, 291, 439), "stat at")
_PROCESSORS = {"x86_64": (0xC000003E, 317, _X86), "aarch64": (0xC00000B7, 277, _ARM)}
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _WORKING_FOLDER = 38, 1, 8, -100
_BROKEN_PIPE, _FILE_TOO_LARGE = 13, 25  # Python ignores these signals, and the command must not inherit that
_LONGEST = 4096


def _listener(architecture: int, seccomp: int, numbers: list[int]) -> int:
    """Install a seccomp filter that pauses the given system calls, and return the descriptor that reports them.

    The filter applies to this thread and its children. A paused call goes on once it is answered on that descriptor.
    """
    steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, len(numbers) + 1, architecture), (_LOAD, 0, 0, 0)]
    steps += [(_JUMP_IF_EQUAL, len(numbers) - at, 0, number) for at, number in enumerate(numbers)]
    steps += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return int(libc.syscall(seccomp, _SET_FILTER, _NEW_LISTENER, struct.pack("HP", len(steps), ctypes.addressof(code))))


def _memory(process: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{process}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, min(size, _LONGEST), address)
    finally:
        os.close(memory)


def _record(call: str, process: int, arguments: list[int]) -> bytes:
    """Return the report of one system call: the kind of use, a space, and the absolute path or the socket address.

    `process` is the id of the caller, whose memory holds what `arguments` point to. An address is written in
    hexadecimal digits. The result is empty if the call names no path.
    """
    if call in ("connect", "bind"):
        return f"{call} {_memory(process, arguments[1], arguments[2]).hex()}".encode()
    folder = ctypes.c_int(arguments.pop(0)).value if call.endswith(" at") else _WORKING_FOLDER
    path = _memory(process, arguments[0], _LONGEST).partition(b"\0")[0]
    if not path:
        return b""
    if not path.startswith(b"/"):
        link = "cwd" if folder == _WORKING_FOLDER else f"fd/{folder}"
        path = os.readlink(f"/proc/{process}/{link}".encode()) + b"/" + path
    flags = arguments[1] if call.startswith("open") else os.O_RDONLY
    if call.startswith("stat") or flags & os.O_PATH:
        return b"path " + path
    if flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not os.path.exists(path)):
        return b"replace " + path
    return (b"write " if flags & os.O_WRONLY else b"folder " if os.path.isdir(path) else b"file ") + path


def _report(listener: int, calls: dict[int, str], report: int, until: list[int]) -> None:
    """Write each paused system call to the file `report`, unless it was written before, and then let the call go on.

    `listener` is the descriptor that reports the paused calls, and `calls` has the kind of each by its number. This
    ends when one of the descriptors in `until` is ready, or when no traced process is left.
    """
    seen, waiting = {b""}, select.poll()
    for each in (listener, *until):
        waiting.register(each, select.POLLIN)
    while waiting.poll() == [(listener, select.POLLIN)]:
        try:
            notice = fcntl.ioctl(listener, _RECEIVE, bytes(80))
        except OSError:  # the caller has ended
            continue
        name, process, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        try:
            record = _record(calls[number], process, arguments)
        except (OSError, OverflowError) as error:
            record = b"hidden " * isinstance(error, PermissionError)
        if record not in seen:
            seen.add(record)
            os.write(report, record + b"\0")
        try:
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", name, 0, 0, _CONTINUE))
        except FileNotFoundError:  # the call was interrupted
            continue


def _exec_command(command: list[str]) -> int:
    libc = ctypes.CDLL(None)
    for number in (_BROKEN_PIPE, _FILE_TOO_LARGE):
        libc.signal(number, None)
    try:
        os.execv(command[0], command)
    except OSError as error:
        os.write(2, f"{command[0]}: {error.strerror}".encode())
    os._exit(126)


def main() -> None:
    report, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(report, False)
    architecture, seccomp, calls = _PROCESSORS[os.uname().machine]
    started, is_done = list[int](), _thread.allocate_lock()

    def start() -> None:  # in a thread of its own, since the one that answers must not be made to wait
        try:
            listener = _listener(architecture, seccomp, list(calls))
            if listener >= 0:
                started.extend((listener, os.fork() or _exec_command(command)))
        finally:
            is_done.release()

    is_done.acquire()
    _thread.start_new_thread(start, ())
    is_done.acquire()
    listener, child = started
    os.closerange(0, 2)  # the other ends must see when the program closes them
    _report(listener, calls, report, [os.pidfd_open(child)])
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if os.fork() == 0:  # a process that the program left behind, such as a build daemon, still needs answers
        os.setsid()
        os.close(2)
        _report(listener, calls, report, [])
        os._exit(0)
    if status < 0:
        ctypes.CDLL(None).signal(-status, None)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main()
