"""Authorities, certificates and kubeconfigs."""

from __future__ import annotations

import base64
import hashlib
import itertools
import re
import ssl
from datetime import datetime, timezone

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID
from stand_in import pki

from . import api, host
from .layout import CERTS, CREDENTIALS, ExitError, node_name, read, write

TEMPLATE = CERTS / "csr.conf.template"
USES = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])


def save(stem, pair):
    write(f"{stem}.key", pair[1])
    write(f"{stem}.crt", pair[0])


def load(name):
    return x509.load_pem_x509_certificate((CERTS / f"{name}.crt").read_bytes())


def self_signed(name, hosts=()):
    key, key_pem = pki.new_key()
    builder = pki.draft(pki.subject(name), key, 3650, signs=True).issuer_name(pki.subject(name))
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(pki.alternative_name, hosts)), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(pki.PEM).decode(), key_pem.decode()


def issue(name, group=None, names=(), days=3650, authority="ca"):
    signer = serialization.load_pem_private_key((CERTS / f"{authority}.key").read_bytes(), None)
    key, key_pem = pki.new_key()
    builder = (
        pki.draft(pki.subject(name, group), key, days, signs=False)
        .issuer_name(load(authority).subject)
        .add_extension(USES, critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(pki.PEM).decode(), key_pem.decode()


def node_pairs(name, addresses):
    """What a kubelet and a kube-proxy need. The kubelet's serves too."""
    names = [pki.alternative_name(text) for text in (name, *addresses)]
    return {"kubelet": issue(f"system:node:{name}", "system:nodes", names), "proxy": issue("system:kube-proxy")}


def write_kubeconfig(name, user):
    def embed(path):
        return base64.b64encode(path.read_bytes()).decode()

    cluster = {"certificate-authority-data": embed(api.authority()), "server": api.local_url()}
    pair = {"client-certificate-data": embed(CERTS / f"{name}.crt"), "client-key-data": embed(CERTS / f"{name}.key")}
    content = {
        "apiVersion": "v1",
        "clusters": [{"name": "microk8s-cluster", "cluster": cluster}],
        "contexts": [{"name": "microk8s", "context": {"cluster": "microk8s-cluster", "user": user}}],
        "current-context": "microk8s",
        "kind": "Config",
        "preferences": {},
        "users": [{"name": user, "user": pair}],
    }
    write(CREDENTIALS / f"{name}.config", yaml.safe_dump(content))


def issue_clients():
    pairs = node_pairs(node_name(), host.addresses()) | {
        "client": issue("admin", "system:masters"),
        # One identity for all controllers, which start seconds sooner than with an account each.
        "controller": issue("system:kube-controller-manager", "system:masters"),
        "scheduler": issue("system:kube-scheduler"),
    }
    for name, pair in pairs.items():
        save(CERTS / name, pair)
        write_kubeconfig(name, "admin" if name == "client" else name)
    save(CERTS / "apiserver-kubelet-client", issue("kube-apiserver-kubelet-client", "system:masters"))


def render():
    """The template with the host's addresses at its marker, under numbers that it leaves free."""
    template = TEMPLATE.read_text()
    free = (f"IP.{n}" for n in itertools.count(3) if not re.search(rf"^IP\.{n}", template, re.MULTILINE))
    return template.replace("#MOREIPS", "\n".join(f"{key} = {ip}" for ip, key in zip(host.addresses(), free)))


def alternative_names(settings):
    """As OpenSSL reads them: only in their section, and of a repeated key only the last."""
    section = re.search(r"^\[ *alt_names *\](.*?)(?=^\[|\Z)", settings, re.MULTILINE | re.DOTALL)
    entries = dict(re.findall(r"^\s*((?:DNS|IP)\.\w+)\s*=\s*([^\s#]+)", section[1] if section else "", re.MULTILINE))
    names = [x509.DNSName(text) if key[0] == "D" else pki.alternative_name(text) for key, text in entries.items()]
    if not names or any(key[0] == "I" and isinstance(name, x509.DNSName) for key, name in zip(entries, names)):
        raise ExitError(1, f"Error checking request extension section req_ext of {CERTS}/csr.conf")
    return names


def is_outdated():
    return render() != read(CERTS / "csr.conf")


def issue_server():
    settings = render()
    save(CERTS / "server", issue("127.0.0.1", "Canonical", alternative_names(settings), 365))
    write(CERTS / "csr.conf.rendered", settings)
    write(CERTS / "csr.conf", settings)


def issue_front_proxy():
    save(CERTS / "front-proxy-client", issue("front-proxy-client", days=365, authority="front-proxy-ca"))


def create_all():
    save(CERTS / "ca", self_signed("10.152.183.1"))
    save(CERTS / "front-proxy-ca", self_signed("front-proxy-ca"))
    write(CERTS / "serviceaccount.key", pki.new_key()[1])
    issue_server()
    issue_front_proxy()
    issue_clients()


def check_of(der):
    return hashlib.sha256(der).hexdigest()[:12]


def own_check():
    return check_of(ssl.PEM_cert_to_DER_cert((CERTS / "server.crt").read_text()))


def days_left(name):
    return (load(name).not_valid_after_utc - datetime.now(timezone.utc)).days
