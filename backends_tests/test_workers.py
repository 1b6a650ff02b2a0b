"""Two real processes on loopback, beside one that works alone."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import workers

pytestmark = pytest.mark.on_cpu
TRAINING = ["masked", "in_order", "own_loss", "classes", "stream"]
SHARED = ["sharded_stream", "refusals"]
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(*arguments):
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = [*launcher, *address, *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=280)


def results(folder, job, count=2):
    return [json.loads((folder / f"{job}-{n}.json").read_text()) for n in range(count)]


@pytest.fixture(scope="module")
def by_torchrun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    jobs = "jit", "whole", "hosted", "compressed", "compressed_by_blocks", "forecast"
    process = torchrun(workers.__file__, folder, "pytorch", *TRAINING, *SHARED, *jobs)
    assert process.returncode == 0, process.stderr
    return folder


@pytest.fixture(scope="module")
def by_cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    command = [sys.executable, workers.__file__, folder, "tensorflow", *TRAINING, *SHARED, "jit"]
    for n in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})
        own = {"TF_CONFIG": config, "RANK": str(n), "WORLD_SIZE": "2"}
        processes.append(subprocess.Popen(command, env=ENVIRONMENT | own))
    try:
        assert [process.wait(280) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return folder


@pytest.fixture
def together(request, backend):
    return request.getfixturevalue("by_torchrun" if backend == "pytorch" else "by_cluster")


def assert_follows(result, alone):
    assert result.keys() == alone.keys()
    for name, values in alone.items():
        np.testing.assert_allclose(
            result[name], values, 1e-4, 1e-4 * (name == "weights"), err_msg=name
        )


@pytest.mark.only("pytorch", "tensorflow")
@pytest.mark.parametrize("job", [*TRAINING, "sharded_stream", "jit"])
def test_two_workers_follow_one(together, job, tmp_path):
    first, second = results(together, job)
    assert first == second
    assert_follows(first, getattr(workers, job)(tmp_path))


@pytest.mark.only("tensorflow")
def test_two_devices_of_one_process_follow_one(tmp_path):
    command = [sys.executable, workers.__file__, tmp_path, "tensorflow", *TRAINING]
    subprocess.run(command, env=ENVIRONMENT, timeout=280, check=True)
    for job in TRAINING:
        workers.gt.seed(0)
        assert_follows(results(tmp_path, job, 1)[0], getattr(workers, job)(tmp_path))


@pytest.mark.only("pytorch", "tensorflow")
def test_workers_fail_together(together):
    for different, taken, diverged, apart in results(together, "refusals"):
        assert "different arrays" in different
        assert "already holds a model" in taken
        assert "epoch 1, batch 2" in diverged
        assert not apart


@pytest.mark.only("pytorch")
def test_a_killed_worker_ends_the_job_and_a_restart_resumes(together, tmp_path):
    process = torchrun(workers.__file__, tmp_path, "pytorch", "killed")
    checkpoint = tmp_path / "killed" / "gtnly.json"
    assert process.returncode != 0
    assert time.time() - checkpoint.stat().st_mtime < 60  # a hung worker waits for half an hour
    assert len(json.loads(checkpoint.read_text())["training"]["history"]["loss"]) == 2
    assert torchrun(workers.__file__, tmp_path, "pytorch", "resumed").returncode == 0
    assert results(tmp_path, "resumed") == results(together, "whole")


@pytest.mark.only("pytorch")
def test_wrapped_layers_in_ddp_and_fsdp(together, tmp_path):
    for name, loss in workers.hosted(tmp_path).items():
        for result in results(together, "hosted"):
            assert result[name] == pytest.approx(loss, 0.05 if "narrow" in name else 1e-4), name


@pytest.mark.only("pytorch")
@pytest.mark.parametrize("job", ["compressed", "compressed_by_blocks"])
def test_workers_share_a_compression(together, job, tmp_path):
    (first, second), alone = results(together, job), getattr(workers, job)(tmp_path)
    assert sorted(first.pop("read") + second.pop("read")) == alone["read"]
    assert first == second
    assert 0.3 < first["keep"] <= 0.35
    assert first["error"] < 1.15 * alone["error"]


@pytest.mark.only("pytorch")
def test_one_worker_writes_a_forecast(together, tmp_path):
    (first, second), alone = results(together, "forecast"), workers.forecast(tmp_path)
    assert not second
    assert first["rmse"] == pytest.approx(alone["rmse"], 0.01)
