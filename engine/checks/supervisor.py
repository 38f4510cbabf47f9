"""A script that starts one program under limits, and ends its process group when it or Redraft ends.

It is a process of its own since limits cannot safely be set between fork and exec in a program that has threads,
and since nothing else would notice that Redraft had been killed. It imports little, so that it starts quickly.
"""

import _thread
import os
import resource
import signal
import sys

_LARGEST_FILE_BYTES = 256 * 2**20


def _become(words: list[str], memory_bytes: int, line: int) -> None:
    # RLIMIT_DATA, as runtimes such as Node and the JVM reserve far more address space than they use.
    limits = {resource.RLIMIT_DATA: memory_bytes, resource.RLIMIT_FSIZE: _LARGEST_FILE_BYTES, resource.RLIMIT_CORE: 0}
    for kind, most in limits.items():
        try:
            resource.setrlimit(kind, (most, most))
        except (ValueError, OSError):
            continue  # a stricter limit is in force, or this system has no such limit
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.write(line, b"starting now\n")
        os.execvp(words[0], words)
    except OSError as error:
        os.write(line, f"unstarted {error.strerror}\n".encode())
    finally:
        os._exit(127)


def _end_with_redraft(line: int) -> None:
    try:
        os.read(line, 1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    line, memory_bytes, words = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    os.set_inheritable(line, False)
    child = os.fork()
    if child == 0:
        _become(words, memory_bytes, line)
    _thread.start_new_thread(_end_with_redraft, (line,))
    try:
        os.write(line, f"status {os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}\n".encode())
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
