import runpy
import socket
from pathlib import Path

import pytest


@pytest.fixture
def launch(fresh_interpreters):
    """Start a function of jobs.py on several processes, with the variables that torchrun sets."""
    started = []

    def start(job, size, **arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
        for rank in range(size):
            variables = {**address, "RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size}
            call = (str(Path(__file__).with_name("jobs.py")), {"JOB": (job, variables, arguments)})
            started.append(fresh_interpreters.Process(target=runpy.run_path, args=call))
            started[-1].start()
        return started[-size:]

    yield start
    for process in started:
        process.kill()


@pytest.fixture(scope="session")
def statuses():
    def wait(processes):
        for process in processes:
            process.join(120)
        return [process.exitcode for process in processes]

    return wait
