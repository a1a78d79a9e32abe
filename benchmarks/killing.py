"""Whether a run that is killed again and again ends bit for bit as an unbroken one.

    python benchmarks/killing.py DATA [--kills 20] [--nodes 2]

Each attempt is the real command with --resume. Every third kill waits for a save to be under way.
With --nodes, that many torchrun agents meet on loopback, and one worker is killed each time.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS_PER_KILL = 8
OPTIONS = ["--image-size", "32", "--batch-size", "12", "--checkpoint-minutes", "0", "--resume"]


def launch(command: list[str], nodes: int) -> list[subprocess.Popen]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    torchrun = ["-m", "torch.distributed.run", "--nnodes", str(nodes), *meeting, "--node-rank"]
    return [
        subprocess.Popen(
            [
                sys.executable,
                *[*torchrun, str(node)] * (nodes > 1),
                "-m",
                "neural_harmonics",
                *command,
            ],
            stderr=subprocess.DEVNULL,
        )
        for node in range(nodes)
    ]


def finish(command: list[str], nodes: int) -> None:
    if any(statuses := [process.wait() for process in launch(command, nodes)]):
        sys.exit(f"The run ended with {statuses}.")


def kill_once(command: list[str], nodes: int, run: Path, in_a_save: bool) -> float:
    """Return how long the other nodes took to exit."""

    def stamp() -> int:
        checkpoint = run / "checkpoint.safetensors"
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

    before, processes = stamp(), launch(command, nodes)
    while stamp() == before:
        if any(process.poll() is not None for process in processes):
            sys.exit("An attempt ended before it saved.")
        time.sleep(0.01)
    victim = (processes[0] if in_a_save else random.choice(processes)).pid
    if nodes > 1:
        victim = int(Path(f"/proc/{victim}/task/{victim}/children").read_text().split()[0])
    time.sleep(random.uniform(0, 1))
    while in_a_save and not any(run.glob(".*.partial")):
        time.sleep(0.001)
    os.kill(victim, signal.SIGKILL)
    killed = time.monotonic()
    if not all([process.wait() for process in processes]):  # noqa: C419
        sys.exit("A node reported success after the kill.")
    return time.monotonic() - killed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--nodes", type=int, default=1)
    given = parser.parse_args()
    steps = STEPS_PER_KILL * (given.kills + 2)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = runs = [Path(folder, name) for name in ("unbroken", "broken")]
        train = ["train", given.data, "--steps", str(steps), *OPTIONS, "--out"]
        finish([*train, str(unbroken)], given.nodes)
        waits, cut_saves = [], 0
        for kill in range(given.kills):
            waits.append(kill_once([*train, str(broken)], given.nodes, broken, kill % 3 == 0))
            cut_saves += any(broken.glob(".*.partial"))
        finish([*train, str(broken)], given.nodes)
        first, second = ((run / "encoder.safetensors").read_bytes() for run in runs)
    print(f"{steps} steps, {given.kills} kills, {cut_saves} of them during a save.")
    print(f"Every node had exited within {max(waits):.1f} s.")
    print(f"The encoders are {'identical' if first == second else 'DIFFERENT'}.")


if __name__ == "__main__":
    main()
