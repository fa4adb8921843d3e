import signal

import pytest

from tests.end_to_end import servers
from tests.end_to_end.observing import count

SPEC = """
launcher: venv
slurm: {shards: 3, partition: cpu, time: 20m}
command: {run: 'echo $((10 * A * B))', time: '(\\d+)'}
matrix: {env.A: [1, 2, 3], env.B: [1, 2, 3, 4]}
"""


@pytest.fixture(scope="module")
def cluster(needs):
    needs(servers.as_root_with("slurmctld", "slurmd", "sbatch", "munged"), "root and Slurm")
    with servers.folder_outside_tmp() as folder, servers.slurm(folder) as env:
        yield env


def findings(summary):
    return {
        found["candidate"]: (found["verdict"], found["paired"], round(found["ratio"], 6))
        for found in summary["comparisons"]
    }


@pytest.mark.slow
def test_shards_outlive_the_client_are_cancelled_resume_and_agree_with_a_local_run(matrix, cluster):
    local = matrix.run(SPEC)
    command, shards = ("run", "spec.yaml", "--slurm", "--out", "out"), matrix.folder / "out/shards"
    client = matrix.start(*command, env=cluster)
    assert any("Submitted job" in line for line in client.stderr)
    client.send_signal(signal.SIGKILL)
    client.communicate()
    servers.wait_for(lambda: count(shards / "2", '"complete"'), 300)
    partial = matrix.json(*command, "--cancel", env=cluster, code=(0, 3))
    assert findings(partial) != findings(local)
    first = (shards / "1/samples.jsonl").read_text()
    resumed = matrix.json(*command, "--resume", env=cluster)
    assert len(resumed["environments"]) == 12 and findings(resumed) == findings(local)
    assert (shards / "1/samples.jsonl").read_text() == first


def test_a_refused_submission_names_the_cause(matrix, cluster):
    assert (
        "invalid partition"
        in matrix.run(SPEC.replace("cpu", "absent"), "--slurm", env=cluster, code=2)["error"]
    )
