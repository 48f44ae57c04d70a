"""Sweeps and searches on a real single-node Slurm, which this starts itself.

It needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The cluster lives in
a network namespace of its own, so it can reach and be reached by nothing but its own loopback.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.helpers.params import edited_params
from tests.helpers.processes import stored_weights

pytestmark = pytest.mark.skipif(
    not os.environ.get("BENCH_TEST_SLURM"), reason="BENCH_TEST_SLURM=1 allows starting a Slurm"
)

CONFIGURATION = {
    "ClusterName": "test",
    "SlurmctldHost": "localhost(127.0.0.1)",
    "SlurmUser": "root",
    "AuthType": "auth/munge",
    "CredType": "cred/munge",
    "AuthInfo": "cred_expire=5,socket={folder}/munge.socket",  # a requeued job waits this long
    "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "MpiDefault": "none",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
    "SlurmdParameters": "config_overrides",
    "StateSaveLocation": "{folder}/state",
    "SlurmdSpoolDir": "{folder}/spool",
    "SlurmctldPidFile": "{folder}/slurmctld.pid",
    "SlurmdPidFile": "{folder}/slurmd.pid",
    "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000",
    "PartitionName": "debug Nodes=ALL Default=YES State=UP",
}


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


class Cluster:
    def __init__(self, folder):
        self.environment = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}
        self.environment["GLOO_SOCKET_IFNAME"] = "lo"
        holder = ["unshare", "--net", "--uts", "sh", "-c", "echo; exec sleep infinity"]
        self.processes = [subprocess.Popen(holder, stdout=subprocess.PIPE)]
        self.processes[0].stdout.readline()

    def start(self, *command, **options):
        inside = ["nsenter", f"--target={self.processes[0].pid}", "--net", "--uts", *command]
        self.processes.append(subprocess.Popen(inside, env=self.environment, text=True, **options))
        return self.processes[-1]

    def run(self, *command):
        process = self.start(*command, stdout=subprocess.PIPE)
        output = process.communicate()[0]
        assert process.returncode == 0, command
        return output

    def bench(self, *arguments):
        command = [sys.executable, "-m", "bench", *arguments]
        return self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def jobs(self, states="RUNNING"):
        return self.run("squeue", "--noheader", "--array", "--format=%i", f"-t{states}").split()


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        lines = (f"{name}={value.format(folder=folder)}\n" for name, value in CONFIGURATION.items())
        Path(folder, "slurm.conf").write_text("".join(lines))
        Path(folder, "key").write_bytes(os.urandom(64))
        started = Cluster(folder)
        try:
            started.run("hostname", "localhost")
            started.run("ip", "link", "set", "lo", "up")
            started.run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")  # or nothing resolves
            files = (f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed"))
            started.start("munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
            eventually(Path(folder, "munge.socket").exists)
            started.start("slurmctld", "-D")
            started.start("slurmd", "-D")
            eventually(lambda: "idle" in started.run("sinfo", "--noheader", "--format=%T"))
            yield started
            started.run("scancel", "--name=bench")
            eventually(lambda: not started.jobs("RUNNING,COMPLETING"))
        finally:
            for process in reversed(started.processes):
                process.kill()
                process.wait()


def configure(workspace, **slurm):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["slurm"] = {"cpus_per_task": 1, "gpus_per_task": 0, "minutes": 60, **slurm}
    params["launcher"] = "slurm"
    yaml.dump(params, workspace / "params.yaml")


def finished(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out


def logs(workspace):
    return "".join(file.read_text() for file in workspace.glob(".store/local/slurm/*_log.out"))


def test_a_sweep_whose_jobs_are_requeued_ends_as_a_local_one(
    cluster, workspace, bench, tmp_path, monkeypatch
):
    local = shutil.copytree(workspace, tmp_path / "local")
    configure(workspace)
    sweep = ["ablate", "--grid=t=0.3,0.5", "--set=xe.epochs=60", "--set=xe.patience=null"]
    sweep += ["--set=detector.resolution=40", "--json"]
    process = cluster.bench(*sweep)
    eventually(lambda: len(list(workspace.glob(".store/local/resume/*.pt"))) == 2)
    preempted, timed_out = cluster.jobs()
    cluster.run("scontrol", "requeue", preempted)  # what pre-emption does
    cluster.run("scancel", "--signal=USR2", timed_out)  # what comes before the time limit
    found = json.loads(finished(process))

    text = logs(workspace)
    assert (text.count("The state is saved"), text.count("resuming after")) == (2, 2), text
    assert (text.count("Extracting"), text.count(" epoch ")) == (1, 120)
    monkeypatch.chdir(local)
    assert bench(*sweep).json == found
    assert stored_weights(local) == stored_weights(workspace) != {}


def test_a_search_and_a_stage_run_as_jobs(cluster, workspace):
    configure(workspace)
    search = ["search", "--model=fpdt", "--trials=4", "--seeds=2", "--jobs=2", "--json"]
    trials = json.loads(finished(cluster.bench(*search)))["trials"]
    assert [trial["status"] for trial in trials] == ["complete"] * 4
    assert logs(workspace).count("xe epoch 4:") == 4 + 4
    (workspace / "ablations/mine.yaml").write_text("title: T\nmodel: fpdt")
    with edited_params(workspace) as params:
        params["studies"] = ["mine"]
    for stage in ("plan", "train"):
        finished(cluster.bench("stage", stage))
    assert logs(workspace).count("scst epoch 1:") == 1
    assert len(list(workspace.glob("outputs/tiny/train/checkpoints/*"))) == 2


def test_a_run_on_two_ranks_is_cancelled_by_ctrl_c_and_then_resumes(cluster, workspace):
    configure(workspace, tasks_per_node=2)
    sweep = ["ablate", "--grid=t=0.3", "--set=xe.epochs=40", "--set=xe.patience=null"]
    process = cluster.bench(*sweep)
    eventually(lambda: list(workspace.glob(".store/local/resume/*.pt")))
    process.send_signal(signal.SIGINT)
    assert "Cancelling 1 Slurm jobs" in process.communicate()[1]
    eventually(lambda: not cluster.jobs("PENDING,RUNNING,COMPLETING"))
    finished(cluster.bench(*sweep))
    assert logs(workspace).count("resuming after") == 1
    (path,) = workspace.glob(".store/checkpoints/*/checkpoint.json")
    assert json.loads(path.read_text())["environment"]["ranks"] == 2


def test_a_killed_command_waits_for_the_jobs_that_it_had_sent(cluster, workspace):
    configure(workspace)
    sweep = ["ablate", "--grid=t=0.3,0.5", "--set=xe.epochs=150", "--set=xe.patience=null"]
    killed = cluster.bench(*sweep)
    eventually(lambda: len(list(workspace.glob(".store/local/resume/*.pt"))) == 2)
    killed.kill()
    killed.communicate()
    out, err = cluster.bench(*sweep, "--json").communicate(timeout=600)
    assert "Waiting for the Slurm jobs" in err
    assert "Submitted" not in err
    assert all(row["scores"] for row in json.loads(out))
    assert len(list(workspace.glob(".store/local/slurm/*_log.out"))) == 2


def test_what_slurm_refuses_or_cancels_is_reported(cluster, workspace):
    configure(workspace, partition="elsewhere")
    process = cluster.bench("ablate", "--grid=t=0.3")
    assert ("nvalid partition" in process.communicate()[1], process.returncode) == (True, 2)
    configure(workspace)
    process = cluster.bench("ablate", "--grid=t=0.3")
    cluster.run("scancel", *eventually(cluster.jobs))
    assert ("was cancelled or crashed" in process.communicate()[1], process.returncode) == (True, 1)
