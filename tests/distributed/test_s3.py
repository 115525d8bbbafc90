"""A real S3 server on loopback: SeaweedFS."""

import http.client
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import boto3
import botocore.exceptions
import pytest

from data_tools.toy_languages import generate
from m2scale import Translator, storage
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from m2scale.errors import UserError
from m2scale.storage.lease import Lease
from m2scale.training.loader import BatchLoader
from tests.support.jobs import Process, free_port, last_json, logged_steps, m2scale
from tests.support.runs import make_config, make_plan, saved_digests, small_config_file, train_plainly

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the PATH")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    options = [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", f"-s3.config={folder}/s3.json", *ports]
    with (
        Process(
            "weed", "server", "-ip=127.0.0.1", f"-dir={folder}", "-s3", "-master.volumeSizeLimitMB=64", *options
        ) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)

        def create():
            with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                return boto3.client("s3").create_bucket(Bucket="runs")

        server.wait_for(create)
        yield "s3://runs"


@pytest.mark.slow
def test_corpora_checkpoints_and_the_model_live_on_s3(bucket, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path / "cache"))
    config = small_config_file(tmp_path / "project")
    for file in (tmp_path / "project").iterdir():
        storage.copy(str(file), f"{bucket}/corpora/{file.name}")
    settings = ["train.steps=60", "train.checkpoint_every=10", "train.keep_checkpoints=2", "cluster.workers=2"]
    on_s3 = [
        *settings,
        f"run_dir={bucket}/run",
        f"data.root={bucket}/corpora",
        "data.train.0.files.en=train.*aa.en",
        "data.train.0.files.qaa=train.*aa.qaa",
    ]
    with m2scale("train", config, *on_s3, "--json") as job:
        job.wait_for_checkpoint(f"{bucket}/run")
        job.workers()[0].kill()
        result = last_json(job.finish())
        assert "Resuming at step" in job.stderr

    local = make_config(tmp_path / "local", *settings)
    train_plainly(local, 2)
    assert saved_digests(f"{bucket}/run") == saved_digests(local.run_dir)
    assert Checkpoints(f"{bucket}/run").steps() == [60, 50]
    assert logged_steps(f"sqlite:///{tmp_path}/project/mlflow.db") == ("FINISHED", list(range(1, 61)))

    files = ["-i", f"{bucket}/corpora/valid.qaa", "-o", f"{bucket}/out.en"]
    assert cli("translate", result["model"], "--from", "qaa", "--to", "en", *files)[0] == 0
    expected = Translator.load(local.run_dir).translate(generate(100, seed=0)["qaa"], "qaa", "en")
    assert storage.read_bytes(f"{bucket}/out.en").decode().splitlines() == expected
    assert (
        Manifest.load(load_config(config, on_s3).run_dir).fingerprints() == Manifest.load(local.run_dir).fingerprints()
    )


def test_a_node_caches_only_its_own_shards(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path / "cache"))
    plan = make_plan(make_config(tmp_path, f"run_dir={bucket}/cached"))
    BatchLoader(plan, plan.place(["", ""]).slots[0]).batches(0)
    own = [shard for view in ("en:qaa", "qaa") for shard in plan.manifest.train[view]]
    expected = {name.split("/")[1].split(".")[0] for shard in own for name in (shard.index, *shard.columns.values())}
    assert {storage.digest(file.read_bytes()) for file in (tmp_path / "cache/files").iterdir()} == expected


def test_a_write_that_fails_publishes_nothing(bucket):
    def write():
        with storage.open_write(f"{bucket}/half") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not storage.exists(f"{bucket}/half")


def test_an_outage_that_outlasts_pyarrows_patience_is_waited_out(bucket):
    """The store is behind a relay, which says 503 for a while."""
    endpoint, refusals = urlsplit(os.environ["AWS_ENDPOINT_URL"]), []

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if refusals:
                return self.send_error(refusals.pop())
            store = http.client.HTTPConnection(endpoint.hostname, endpoint.port)
            store.request(self.command, self.path, headers=dict(self.headers))
            reply = store.getresponse()
            self.send_response(reply.status)
            self.send_header("Content-Length", reply.headers["Content-Length"])
            self.end_headers()
            self.wfile.write(reply.read())

        do_HEAD = do_GET

    storage.write_bytes(f"{bucket}/kept", b"whole")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        script = f"from m2scale import storage\nfor _ in range(2): input(); print(storage.read_bytes('{bucket}/kept'))"
        environment = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_port}"}
        with Process(sys.executable, "-uc", script, env=environment, stdin=subprocess.PIPE) as reader:
            os.write(reader.popen.stdin.fileno(), b"\n")
            reader.wait_for(lambda: reader.stdout)
            refusals += [503] * 10_000
            os.write(reader.popen.stdin.fileno(), b"\n")
            reader.wait_for(lambda: "does not answer" in reader.stderr)
            refusals.clear()
            assert reader.finish().split() == ["b'whole'"] * 2
        relay.shutdown()


def test_a_second_job_never_takes_a_live_lock(bucket):
    with Lease(f"{bucket}/locked") as first:
        for _ in range(3):
            with pytest.raises(UserError, match="Another job"), Lease(f"{bucket}/locked"):
                pass
    assert not first.lost
