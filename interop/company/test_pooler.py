"""A real PgBouncer between the server and its database."""

import subprocess

import pytest
from office import Office
from peers import binary
from services import new_database, pgbouncer


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_loses_sessions_is_refused_with_the_remedy(mode):
    with pgbouncer(new_database(), mode) as url:
        variables = {"MACP_DATABASE_URL": url, "MACP_BIND_ADDR": "127.0.0.1:0"}
        for command in ["serve", "doctor"]:
            words = [binary(), command, "--allow-insecure"]
            done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=60)
            assert done.returncode == 1 and "pool_mode = session" in done.stdout + done.stderr


def test_two_nodes_work_through_session_mode(start_nodes):
    with pgbouncer(new_database(), "session") as url:
        one, other = start_nodes(url)
        view = Office(one).ask(180)
        approval = {"actionDigest": view["actionDigest"]}
        path = f"/gate/v1/decisions/{view['record']['decisionId']}/approve"
        assert Office(other).post("shift-lead", path, approval)["status"] == "approved"
