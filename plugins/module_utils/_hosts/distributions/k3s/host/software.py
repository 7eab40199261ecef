"""Installs k3s's binary, images and SELinux policy, from its releases or from files that the controller has sent."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from dataclasses import replace
from typing import IO
from urllib.parse import quote

from ....._core.codec import Data
from ....._core.deadline import Deadline, NotYetError
from ....._core.errors import KubeError
from ....._k3s.releases import open_download, release_of_channel, with_retries
from ....system.host import Host
from ....system.packages import install_packages, proxy_variables
from ...base import STAGED
from ..layout import Layout
from .installed import unquoted, version_of

BINARIES = {"amd64": ("k3s", "k3s-amd64"), "arm64": ("k3s-arm64",)}
ARCHIVE = re.compile(r".+\.(tar(\.(gz|zst|bz2|lz4))?|tgz|tzst)")
_REMEDY = "Check the version and evenkeel_proxy, or use k3s_airgap_dir."
_REPOSITORY = """\
[rancher-k3s-common-stable]
name=Rancher K3s Common
baseurl=https://rpm.rancher.io/k3s/stable/common/{system}/noarch
enabled=1
gpgcheck=1
gpgkey=https://rpm.rancher.io/public.key
"""


def use_proxy(kept: Data) -> None:
    """Puts the host's proxy into this process's environment, for our downloads and for the package manager."""
    given = {name.upper(): unquoted(value) for name, value in kept.get("env", {}).items()}
    env = {**{name: value for name, value in given.items() if name.endswith("_PROXY")}, **kept.get("proxy_env", {})}
    os.environ.update(proxy_variables(env))


def resolve(package: Data, deadline: Deadline) -> str:
    return release_of_channel(package["channels_url"], package["channel"], deadline, _REMEDY)


def provide(host: Host, layout: Layout, package: Data, deadline: Deadline) -> None:
    """Installs the binary if it is missing or another version, the images that were sent, and links such as kubectl."""
    _provide_binary(host, layout, package, deadline)
    _provide_images(host, layout, package)
    for link in ("kubectl", "crictl", "ctr"):
        path = host.path(layout.binary).with_name(link)
        if not shutil.which(link) and not os.path.lexists(path):
            path.symlink_to(host.path(layout.binary).name)


def stage(host: Host, layout: Layout, package: Data, deadline: Deadline) -> str:
    """Puts the next binary beside the present one, and returns its version."""
    beside = replace(layout, binary=layout.next_binary)
    if package["version"] == version_of(host, layout.binary, deadline):
        host.remove(beside.binary)
        return str(package["version"])
    _provide_binary(host, beside, package, deadline)
    return version_of(host, beside.binary, deadline)


def swap(host: Host, layout: Layout, package: Data, deadline: Deadline) -> None:
    """Puts the staged binary and images in place of the present ones."""
    _provide_images(host, layout, package)
    if host.has(layout.next_binary):
        host.path(layout.next_binary).replace(host.path(layout.binary))
    # SELinux labels a file by its name. Elsewhere there is no such command.
    host.run(["restorecon", layout.binary], deadline, check=False)


def _provide_binary(host: Host, layout: Layout, package: Data, deadline: Deadline) -> None:
    sent, version = package.get("files", {}), package.get("version", "")
    names = BINARIES.get(package["architecture"], ("k3s",))
    binary = next((name for name in names if name in sent), None)
    sums = f"sha256sum-{package['architecture']}.txt"
    if binary:
        expected = (
            _listed_sum(host.read(f"{STAGED}/{sums}") or "", names[0]) if sums in sent else sent[binary]["sha256"]
        )
        with host.path(f"{STAGED}/{binary}").open("rb") as source:
            _put_binary(host, layout, source, expected, f"{binary} in k3s_airgap_dir")
    elif version and version_of(host, layout.binary, deadline) != version:
        _download(host, layout, f"{package['releases_url']}/{quote(version)}", (names[0], sums), deadline)
    found = version_of(host, layout.binary, deadline)
    if not found or found != (version or found):
        said = f"is k3s {found}, and the cluster needs {version}" if found else "does not run on this host"
        raise KubeError(f"{layout.binary} {said}.")


def _provide_images(host: Host, layout: Layout, package: Data) -> None:
    for name in filter(ARCHIVE.fullmatch, package.get("files", {})):
        host.copy(host.path(f"{STAGED}/{name}"), f"{layout.data}/agent/images/{name}")


def provide_policy(host: Host, layout: Layout, package: Data, deadline: Deadline) -> None:
    """Installs k3s's SELinux policy, without which containers cannot start where SELinux is enforcing."""
    family = package["family"]
    if host.run(["rpm", "--query", "k3s-selinux"], deadline, check=False).status:
        rpms = [f"{STAGED}/{name}" for name in package.get("files", ()) if name.endswith(".rpm")]
        if rpms:
            # A package manager would first ask its repositories, which an air gap cannot reach.
            host.run(["rpm", "--upgrade", "--replacepkgs", *rpms], deadline)
        else:
            system = (
                _suse_repository(host)
                if family == "suse"
                else f"centos/{'8' if package['release'][:1] == '8' else '9'}"
            )
            folder = "/etc/zypp/repos.d" if family == "suse" else "/etc/yum.repos.d"
            host.write(f"{folder}/rancher-k3s-common.repo", _REPOSITORY.format(system=system), 0o644)
            if family == "suse":
                host.run(["zypper", "--non-interactive", "--gpg-auto-import-keys", "refresh"], deadline, check=False)
            install_packages(host, family, ["k3s-selinux"], deadline)
    host.run(["restorecon", layout.binary], deadline)


def _suse_repository(host: Host) -> str:
    """Returns the repository for a SUSE host. MicroOS's policy is built on Tumbleweed, and too new for SLES to load."""
    system = host.read_variables("/etc/os-release") or host.read_variables("/usr/lib/os-release")
    names = (system.get("ID", ""), system.get("VARIANT_ID", ""))
    return "slemicro" if any(name.startswith(("sle", "sl-micro")) for name in names) else "microos"


def _download(host: Host, layout: Layout, release: str, names: tuple[str, str], deadline: Deadline) -> None:
    binary, sums = (f"{release}/{name}" for name in names)

    def listing() -> str:
        with open_download(sums) as reply:
            return str(reply.read().decode(errors="replace"))

    def fetch() -> None:
        with open_download(binary) as reply:
            _put_binary(host, layout, reply, expected, binary)

    expected = _listed_sum(with_retries(listing, sums, deadline, _REMEDY), names[0])
    with_retries(fetch, binary, deadline, _REMEDY)


def _listed_sum(listing: str, name: str) -> str:
    found = re.search(rf"(?m)^([0-9a-f]{{64}}) +\*?{re.escape(name)}\r?$", listing)
    if found is None:
        raise KubeError(f"The release's list of checksums has no line for {name}.")
    return found[1]


def _put_binary(host: Host, layout: Layout, source: IO[bytes], expected: str, origin: str) -> None:
    digest = hashlib.sha256()
    with host.replacing(layout.binary, 0o755) as target:
        while block := _next_block(source):
            digest.update(block)
            target.write(block)
        if digest.hexdigest() != expected:
            raise NotYetError(f"{origin} has the checksum {digest.hexdigest()}, and its release lists {expected}.")


def _next_block(source: IO[bytes]) -> bytes:
    try:
        return source.read(1 << 20)
    except OSError as error:
        # Otherwise it would pass for a fault of the file being written.
        raise NotYetError(str(error)) from error
