"""What drivers, Slurm and DVC really do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import submitit

from bench.errors import UserError
from bench.launch import device
from bench.launch.slurm import SlurmLauncher
from bench.store.workspace import Workspace


@pytest.fixture(params=["old driver", "V100"])
def unusable_gpu(request, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: request.param == "V100")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (7, 0))
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_75", "sm_120", "compute_120"])
    return "driver is too old" if request.param == "old driver" else "it is sm_70"


def test_the_paper_profile_does_not_fall_to_the_cpu(unusable_gpu, capfd):
    assert (device.cards(), device.default_device().type) == ([], "cpu")
    with pytest.raises(UserError, match=unusable_gpu):
        device.check_device("paper")
    device.check_device("demo")
    assert unusable_gpu in capfd.readouterr().err


@pytest.mark.parametrize("unusable_gpu", ["old driver"], indirect=True)
def test_train_and_the_doctor_name_an_old_driver(workspace, bench, unusable_gpu):
    (workspace / "ablations/mine.yaml").write_text("title: T\nmodel: fpdt\nset: {stage: xe}")
    examined = bench("doctor", "mine")
    assert (examined.status, "Problem (GPU)" in examined.out) == (2, True)

    on_demo = ["--set=data.path=demo", "--set=data.demo_images=[4,2,2]", "--set=pretrain=scratch"]
    refused = bench("train", "cptr", "--profile=paper", *on_demo)
    assert (refused.status, unusable_gpu in refused.err) == (2, True)


def test_slurm_jobs_do_not_inherit_the_callers_allocation(workspace, monkeypatch):
    given = {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "9", "SLURM_CONF": "c", "SBATCH_QOS": "q"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    seen = {}

    def submit(self, tasks):
        seen.update(os.environ)
        return [submitit.SlurmJob(workspace, "7")]

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "submit_array", submit)
    SlurmLauncher(Workspace.open(), None, 1)._submit([], shared=False)
    assert seen.keys() & given.keys() == {"SLURM_CONF", "SBATCH_QOS"}
    assert given.items() <= os.environ.items()


@pytest.mark.long
def test_a_dvc_experiment_on_aliased_settings_is_refused(workspace):
    text = (workspace / "params.yaml").read_text()
    shared = "{transformer: &narrow {decoder_dim: 16}, fpdt: *narrow}"
    profile = f"  shared: {{description: D, data: {{path: demo}}, models: {shared}}}\n"
    (workspace / "params.yaml").write_text(
        text.replace("profile: tiny", "profile: shared") + profile
    )
    (workspace / ".dvc/config.local").unlink()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_SITE_CACHE_DIR": str(workspace.parent / "site")}
    steps = "git init -q; git config user.name T; git config user.email t@example.org; git add -A"
    change = "profiles.shared.models.transformer.decoder_dim=32"
    command = f"{steps}; git commit -qm T; dvc exp run -S {change}"
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    assert (done.returncode != 0, "YAML aliases (*narrow)" in done.stderr) == (True, True), (
        done.stderr
    )
