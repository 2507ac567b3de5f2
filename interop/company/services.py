"""What a company runs around the server: a database and its pooler, a proxy and a provider."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from peers import ROOT, free_port, listening, node_modules

# PgBouncer refuses to run as root.
NOBODY = 65534 if os.geteuid() == 0 else None


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is missing; install Debian's nginx-light, pgbouncer and bubblewrap"
    return found


def new_database():
    """A new database in the cluster at MACP_POSTGRES_URL."""
    cluster, name = os.environ["MACP_POSTGRES_URL"], f"test_{uuid.uuid4().hex}"
    subprocess.run(["psql", "--quiet", cluster, "-c", f"CREATE DATABASE {name}"], check=True)
    return f"{cluster.rsplit('/', 1)[0]}/{name}"


def certify(certificate, key):
    """As the manual makes a certificate for a trial."""
    words = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "365"]
    words += ["-keyout", key, "-out", certificate, "-subj", "/CN=localhost"]
    words += ["-addext", "subjectAltName=IP:127.0.0.1"]
    words += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(words, check=True, capture_output=True)


@contextlib.contextmanager
def pgbouncer(database_url, mode):
    """Gives the database's URL through PgBouncer, with its defaults but for the mode."""
    port, (address, name) = free_port(), database_url.split("@")[1].split("/")
    host, database_port = address.split(":")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n{name} = host={host} port={database_port} user=macp\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\n"
        )
        with listening([program("pgbouncer"), "pgbouncer.ini"], port, cwd=folder, user=NOBODY):
            yield f"postgres://macp@127.0.0.1:{port}/{name}"


def nginx(folder, port, nodes):
    """Runs the example's configuration, with this machine's addresses and a new certificate."""
    certify(folder / "cert.pem", folder / "key.pem")
    site = (ROOT / "examples/nginx/macp.conf").read_text()
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/nginx/tls/", "")
    for number, node in enumerate(nodes, 1):
        site = site.replace(f"10.0.0.{number}:8080", node.removeprefix("http://"))
    assert "10.0.0." not in site
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {scratch}\n{site} }}"
    )
    return listening([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port)


def provider(port, console_url):
    script = shutil.copy(Path(__file__).with_name("provider.mjs"), node_modules().parent)
    variables = {"PATH": os.environ["PATH"], "PORT": str(port), "CONSOLE": console_url}
    return listening(["node", script], port, env=variables)
