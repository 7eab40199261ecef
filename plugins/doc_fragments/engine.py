# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The modules' options for the engine, as the plugins on the controller take them."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements:
  - The Python package C(docker), on the controller
options:
  docker_host:
    description:
      - The URL of the API of the container engine (Docker or Podman), such as V(unix:///var/run/docker.sock),
        V(tcp://HOST:2376) or V(ssh://HOST).
      - It defaults to E(DOCKER_HOST), then to the current Docker context, and then to the usual Docker and Podman
        sockets.
    type: str
    aliases: [docker_url]
    vars: [{name: ansible_evenkeel_docker_host}]
  tls:
    description:
      - Whether to connect to a V(tcp://) engine with TLS, without verifying its certificate. Setting E(DOCKER_TLS) has
        the same effect.
    type: bool
    default: false
    vars: [{name: ansible_evenkeel_tls}]
  validate_certs:
    description:
      - Whether to connect to a V(tcp://) engine with TLS and verify its certificate. Setting E(DOCKER_TLS_VERIFY) has
        the same effect.
    type: bool
    default: false
    aliases: [tls_verify]
    vars: [{name: ansible_evenkeel_validate_certs}]
  ca_path:
    description:
      - The path of the CA certificate that the engine's certificate is verified with. It defaults to C(ca.pem) in
        E(DOCKER_CERT_PATH).
    type: path
    aliases: [ca_cert, tls_ca_cert, cacert_path]
    vars: [{name: ansible_evenkeel_ca_path}]
  client_cert:
    description: The path of the TLS client certificate. It defaults to C(cert.pem) in E(DOCKER_CERT_PATH).
    type: path
    aliases: [tls_client_cert, cert_path]
    vars: [{name: ansible_evenkeel_client_cert}]
  client_key:
    description: The path of the private key for O(client_cert). It defaults to C(key.pem) in E(DOCKER_CERT_PATH).
    type: path
    aliases: [tls_client_key, key_path]
    vars: [{name: ansible_evenkeel_client_key}]
"""
