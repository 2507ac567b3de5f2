"""The Kubernetes manifests and the Containerfile, as far as can be without a container engine.

Bubblewrap gives the binary their user, arguments, variables and read-only mounts.
"""

import contextlib
import json
import re
import ssl
import subprocess

import httpx2
import kubernetes_validate
import yaml
from office import POLICY, refund
from peers import ROOT, binary, free_port, listening
from services import certify, new_database, program

MANIFESTS = list(yaml.safe_load_all((ROOT / "examples/kubernetes/macp.yaml").read_text()))
DEPLOYMENT, SERVICE, _ = MANIFESTS
POD = DEPLOYMENT["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]
IMAGE = dict(re.findall(r"^(ENV|USER|ENTRYPOINT) (.*)", (ROOT / "Containerfile").read_text(), re.M))


def macp(*words, **options):
    return subprocess.run([binary(), *words], check=True, capture_output=True, text=True, **options)


def pod(secrets):
    """The command line that runs one pod, and its ports by name, each moved to a free one."""
    ports = {port["containerPort"]: free_port() for port in CONTAINER["ports"]}
    variables = dict(pair.split("=") for pair in IMAGE["ENV"].split())
    for variable in CONTAINER["env"]:
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        path = source and secrets / source["name"] / source["key"]
        variables[variable["name"]] = path.read_text() if path else variable["value"]

    [entry], security = json.loads(IMAGE["ENTRYPOINT"]), POD["securityContext"]
    assert IMAGE["USER"] == f"{security['runAsUser']}:{security['runAsGroup']}"
    words = [program("bwrap"), "--die-with-parent", "--unshare-user", "--clearenv"]
    words += ["--uid", str(security["runAsUser"]), "--gid", str(security["runAsGroup"])]
    words += ["--dev", "/dev", "--remount-ro", "/dev", "--ro-bind", binary(), entry]
    for libraries in ["/lib", "/lib64", "/usr/lib", "/etc/ssl/certs/ca-certificates.crt"]:
        words += ["--ro-bind-try", libraries, libraries]
    volumes = {volume["name"]: volume["secret"]["secretName"] for volume in POD["volumes"]}
    for mount in CONTAINER["volumeMounts"]:
        assert mount["readOnly"]
        words += ["--ro-bind", secrets / volumes[mount["name"]], mount["mountPath"]]
    assert CONTAINER["securityContext"]["readOnlyRootFilesystem"]
    words += ["--remount-ro", "/"]
    for name, value in variables.items():
        if port := re.fullmatch(r"0\.0\.0\.0:(\d+)", value):
            value = f"127.0.0.1:{ports[int(port[1])]}"
        words += ["--setenv", name, value]
    named = {port["name"]: ports[port["containerPort"]] for port in CONTAINER["ports"]}
    return [*words, entry, *CONTAINER["args"]], named


def test_the_manifests_fit_the_schemas_of_kubernetes():
    for manifest in MANIFESTS:
        kubernetes_validate.validate(manifest, "1.34", strict=True)
    targets = {port["targetPort"] for port in SERVICE["spec"]["ports"]}
    assert targets <= {port["name"] for port in CONTAINER["ports"]}


def test_two_pods_pass_their_probes_and_share_a_decision(tmp_path):
    for name in ["macp-tokens", "macp-tls", "macp-database"]:
        (tmp_path / name).mkdir()
    keys = json.loads(macp("keys", "make", tmp_path / "macp-keys").stdout)
    certify(tmp_path / "macp-tls/tls.crt", tmp_path / "macp-tls/tls.key")
    (tmp_path / "macp-database/url").write_text(new_database())

    def token(*words):
        file = tmp_path / "macp-tokens/tokens.json"
        made = macp("token", "add", *words, "--tenant", "acme", "--file", file)
        return {"authorization": f"Bearer {made.stdout.strip()}"}

    admin, agent = token("admin", "--manage-policies"), token("agent", "--role", "support")
    trust = ssl.create_default_context(cafile=tmp_path / "macp-tls/tls.crt")
    with contextlib.ExitStack() as stack:
        web = stack.enter_context(httpx2.Client(verify=trust, trust_env=False, timeout=30))
        pods = [pod(tmp_path) for _ in range(DEPLOYMENT["spec"]["replicas"])]
        for words, ports in pods:
            stack.enter_context(listening(words, ports["metrics"]))
            for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
                get = CONTAINER[probe]["httpGet"]
                answer = web.get(f"http://127.0.0.1:{ports[get['port']]}{get['path']}")
                assert answer.status_code == 200

        one, other = (f"https://127.0.0.1:{ports['https']}/gate/v1" for _, ports in pods)
        assert web.get(f"{one}/keys").json() == web.get(f"{other}/keys").json() == keys
        in_yaml = {**admin, "content-type": "application/yaml"}
        web.post(f"{one}/policies", content=POLICY, headers=in_yaml).raise_for_status()
        request = {"contractVersion": "aruntime.policy-approval.v1", "idempotencyKey": "k"}
        request["action"] = refund(180, "order:1")
        made = web.post(f"{other}/decisions", json=request, headers=agent).json()
        seen = web.get(f"{one}/decisions/{made['record']['decisionId']}", headers=agent).json()
        assert seen["status"] == "pending"
