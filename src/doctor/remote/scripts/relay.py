"""Runs on a gateway: settings as JSON, then the ssh command to one host. Its input is the bundle for that host.

It prints the host's reply in short lines, or else a line on standard error that tells how far the host got.
"""

import json
import os
import select
import subprocess
import sys
import time

KEPT = 2**14


def main() -> None:
    settings = json.loads(sys.argv[1])
    mark, marker = (settings["mark"] + "\n").encode(), ("\n" + settings["marker"]).encode()
    size = sys.stdin.buffer.read(8)
    unsent = size + sys.stdin.buffer.read(int.from_bytes(size, "big"))
    pipe, variables = subprocess.PIPE, dict(os.environ, SSH_ASKPASS_REQUIRE="never")
    ssh = subprocess.Popen(sys.argv[2:], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=variables)
    assert ssh.stdin and ssh.stdout and ssh.stderr
    os.set_blocking(ssh.stdin.fileno(), False)
    streams, output, errors, has_begun = [ssh.stdout, ssh.stderr], bytearray(), b"", False
    deadline = time.monotonic() + settings["seconds"]
    while streams and time.monotonic() < deadline and len(output) <= settings["limit"]:
        readable, writable, _ = select.select(streams, [ssh.stdin] if has_begun and unsent else [], [], 0.5)
        try:
            unsent = unsent[ssh.stdin.write(unsent) or 0 :] if writable else unsent
        except BrokenPipeError:
            unsent = b""
        for stream in readable:
            block = stream.read(2**20)
            if not block:
                streams.remove(stream)
            elif stream is ssh.stderr:
                errors = (errors + block)[-KEPT:]
            else:
                output += block
                if not has_begun:
                    has_begun = mark in output
                    output = output[output.index(mark) + len(mark) - 1 :] if has_begun else output[-KEPT:]
                start = output.find(marker) if has_begun and b"\n" in block else -1
                if start >= 0 and output.find(b"\n", start + 1) >= 0:
                    ssh.kill()
                    reply = output[start + 1 : output.find(b"\n", start + 1)]
                    for at in range(0, len(reply), KEPT):
                        sys.stdout.buffer.write(reply[at : at + KEPT] + b"\n")
                    return
    if streams:
        ssh.kill()
    said = errors.rpartition(mark)[2] if has_begun else output + errors
    silence = {
        "has_begun": has_begun,
        "status": None if streams else ssh.wait(),
        "said": said.decode(errors="replace"),
        "is_flooded": len(output) > settings["limit"],
    }
    print(settings["marker"] + json.dumps(silence), file=sys.stderr)


if __name__ == "__main__":
    main()
