import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from hcom.platform.files import is_private
from relay import probe, write_config
from relay.errors import BrokerConfigError, LoginRefused
from tests.brokers import HOST, Server, Sniffer, TlsMosquitto, program
from tests.systems import WINDOWS

COMPOSE = Path(__file__).parents[2] / "docker-compose.yml"


def test_only_the_user_gets_in_and_only_under_hcom(tmp_path):
    with TlsMosquitto(tmp_path) as server, Sniffer(server.broker) as client:
        with pytest.raises(LoginRefused):
            probe(replace(server.broker, username="", password=""))
        client.publish("other/topic", b"refused")
        client.publish("hcom/topic", b"allowed")
        assert [message.payload for message in client.wait_for(1)] == [b"allowed"]


def test_retained_frames_outlive_a_restart_and_other_clients_can_verify_it(tmp_path):
    with TlsMosquitto(tmp_path) as server:
        with Sniffer(server.broker) as client:
            client.publish("hcom/box", b"mail", retain=True)
        server.stop()
        server.start()
        ca = (tmp_path / "broker/config/server.crt").read_text()
        with Sniffer(replace(server.broker, urls=(server.broker.display,), ca=ca)) as client:
            assert client.wait_for(1)[0].payload == b"mail"


def test_the_folder_is_private_keeps_no_password_and_is_never_overwritten(tmp_path):
    tmp_path.chmod(0o755)
    broker = write_config(tmp_path, ["Bücher.example", "[::1]"], 9000)
    assert broker.display == "mqtts://bücher.example:9000, mqtts://[::1]:9000"
    assert is_private(tmp_path)
    files = {path: path.read_text() for path in tmp_path.glob("config/*")}
    assert broker.password not in "".join(files.values())
    with pytest.raises(BrokerConfigError, match="not empty"):
        write_config(tmp_path, [HOST])
    assert files == {path: path.read_text() for path in files}


@pytest.mark.parametrize(("host", "port"), [("mqtts://a", 1), ("a:1", 1), ("a\nb", 1), ("a", 0)])
def test_bad_arguments_write_nothing(tmp_path, host, port):
    with pytest.raises(BrokerConfigError):
        write_config(tmp_path / "broker", [host], port)
    assert not (tmp_path / "broker").exists()


@pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root can run it as another user")
def test_the_containers_user_can_read_the_files_and_the_hosts_users_cannot():
    import pwd

    executable, user = program("mosquitto"), pwd.getpwnam("mosquitto")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Server(folder)
        server.directory.chmod(0o755)
        umask = os.umask(0o077)
        try:
            broker = write_config(server.directory / "broker", [HOST], server.port)
        finally:
            os.umask(umask)
        config, data = server.directory / "broker/config", server.directory / "data"
        peek = subprocess.run(["cat", config / "server.key"], user=user.pw_uid, capture_output=True)
        assert b"Permission denied" in peek.stderr
        # Like a bind mount, the copy has the same modes without the private folder above it.
        conf = shutil.copytree(config, server.directory / "config") / "mosquitto.conf"
        text = conf.read_text().replace("/mosquitto/", f"{folder}/")
        conf.write_text(text.replace(f"listener {server.port}", f"listener {server.port} {HOST}"))
        data.mkdir()
        shutil.chown(data, user.pw_uid)
        ids = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        server.command = [program("setpriv"), *ids, executable, "-c", conf]
        with server:
            assert probe(broker) > 0
        assert (data / "mosquitto.db").stat().st_uid == user.pw_uid


def test_the_compose_file_is_valid_and_mounts_what_is_written(tmp_path):
    shutil.copy(COMPOSE, tmp_path)
    write_config(tmp_path / "broker", [HOST])
    output = subprocess.check_output([program("docker-compose"), "config"], cwd=tmp_path)
    service = yaml.safe_load(output)["services"]["mosquitto"]
    mounts = {volume["target"]: volume for volume in service["volumes"]}
    conf = Path(mounts["/mosquitto/config"]["source"], "mosquitto.conf").read_text()
    assert f"listener {service['ports'][0]['target']}\n" in conf
    assert mounts["/mosquitto/config"]["read_only"]
    assert "/mosquitto/data" in mounts
