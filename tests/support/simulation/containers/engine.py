"""A container engine: its containers, volumes and networks, behind the methods of the Docker SDK's client."""

from __future__ import annotations

import io
import json
import tarfile
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from ipaddress import ip_network
from pathlib import PurePosixPath
from types import SimpleNamespace

from support.simulation.truth import Replica

_FILE_ADDED = 1
_INFO = {
    "Architecture": "x86_64",
    "CgroupDriver": "systemd",
    "CgroupVersion": "2",
    "CPUShares": True,
    "Driver": "overlay2",
    "MemoryLimit": True,
    "PidsLimit": True,
}


class DockerError(Exception):
    """An error reply, with the attributes of the SDK's APIError."""

    def __init__(self, status_code, explanation):
        super().__init__(explanation)
        self.status_code, self.explanation = status_code, explanation


@dataclass(eq=False)
class Volume:
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    anonymous: bool = False
    # By their paths below its mount point.
    files: dict[str, bytes] = field(default_factory=dict)
    # For the volume with a node's datastore and persistent volumes: that node, and its datastore member's data.
    node: str = ""
    replica: Replica | None = None


@dataclass(eq=False)
class Network:
    subnet: str
    labels: dict[str, str] = field(default_factory=dict)
    takes_fixed_addresses: bool = True


@dataclass
class Endpoint:
    network: Network
    fixed_address: str = ""


@dataclass(eq=False)
class Container:
    id: str
    name: str
    # The body of the request that created it.
    config: dict
    image_files: dict[str, bytes]
    mounts: dict[str, Volume] = field(default_factory=dict)
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    # Those that are on no volume.
    files: dict[str, bytes] = field(default_factory=dict)
    running: bool = False
    paused: bool = False
    started_at: float = 0
    # Since when its program ends at once, and the engine starts it again.
    crashing_since: float | None = None
    # Empty while it is stopped.
    address: str = ""
    # What runs in it, which the distribution decides and a stop ends.
    processes: set[str] = field(default_factory=set)
    # For a balancer, the addresses in the configuration that it has loaded.
    backends: list[str] = field(default_factory=list)

    @property
    def labels(self):
        return self.config["Labels"]

    @property
    def ours(self):
        return "evenkeel.format" in self.labels

    @property
    def status(self):
        if not self.running:
            return "exited"
        return "paused" if self.paused else "running" if self.crashing_since is None else "restarting"

    def read(self, path):
        files, key = self._place_of(path)
        return files.get(key, self.image_files.get(path))

    def write(self, path, content):
        files, key = self._place_of(path)
        files[key] = content

    def delete(self, *paths):
        for files, key in map(self._place_of, paths):
            files.pop(key, None)

    def stop(self):
        self.running, self.paused, self.crashing_since, self.address = False, False, None, ""
        self.processes.clear()

    def _place_of(self, path):
        for target, volume in self.mounts.items():
            if path.startswith(f"{target}/"):
                return volume.files, path[len(target) + 1 :]
        return self.files, path


class Docker:
    """The public methods are the SDK's. `world` knows what runs in the containers, and is told of every change."""

    def __init__(self, world):
        self._world = world
        self.all_containers, self.all_volumes, self.all_networks = {}, {}, {}

    def version(self):
        return {"Version": "27.3.1", "ApiVersion": "1.47"}

    def info(self):
        return {**_INFO, "SystemTime": timestamp(self._world.now)}

    def inspect_image(self, _name):
        return {"Architecture": "amd64", "Config": {"Entrypoint": [self._world.image_entrypoint]}}

    # Containers

    def containers(self, **_options):
        return [
            {
                "Id": c.id,
                "Names": [f"/{c.name}"],
                "Labels": c.labels,
                "State": c.status,
                "NetworkSettings": _network_settings(c),
            }
            for c in self.all_containers.values()
        ]

    def inspect_container(self, name):
        found = self._container(name)
        return {
            "Id": found.id,
            "Name": f"/{found.name}",
            "Image": found.config["Image"],
            "Config": {
                key: value for key, value in found.config.items() if key not in ("HostConfig", "NetworkingConfig")
            },
            "HostConfig": {"NetworkMode": "none", **found.config.get("HostConfig", {})},
            "State": {"Status": found.status, "StartedAt": timestamp(found.started_at)},
            "RestartCount": 0 if found.crashing_since is None else 1 + int(self._world.now - found.crashing_since),
            "Mounts": [{"Name": volume.name, "Destination": target} for target, volume in found.mounts.items()],
            "NetworkSettings": _network_settings(found),
        }

    def create_container_from_config(self, config, name=None):
        if not config["Image"]:
            raise DockerError(400, "no command specified")
        if name in self.all_containers:
            raise DockerError(409, f"The container name {name} is already in use")
        self.add_container(name, config)
        self._world.effect(f"{name} created")

    def start(self, name):
        if not self._container(name).running:
            self.boot(self._container(name))
            self._world.effect(f"{name} started")

    def stop(self, name, **_options):
        if self._container(name).running:
            self._container(name).stop()
            self._world.effect(f"{name} stopped")

    def pause(self, name):
        self._running(name).paused = True
        self._world.effect(f"{name} paused")

    def unpause(self, name):
        self._container(name).paused = False
        self._world.effect(f"{name} unpaused")

    def rename(self, name, new_name):
        if new_name in self.all_containers:
            raise DockerError(409, f"The container name {new_name} is already in use")
        container = self._container(name)
        self.all_containers[new_name], container.name = self.all_containers.pop(name), new_name
        self._world.effect(f"{name} renamed")

    def update_container(self, name, **_settings):
        self._container(name)

    def remove_container(self, name, **_options):
        container = self._container(name)
        for volume in self.discard_container(container):
            self._world.erase_volumes(volume.node)
        self._world.effect(f"{container.name} removed")

    def logs(self, name, **_options):
        self._container(name)
        return b"Reached target Multi-User System.\n"

    def run_command(self, name, argv, stdin):
        """Stands in for the SDK's three calls that run a command. Returns its status, output and errors."""
        return self._world.run_command(self._running(name), argv, stdin)

    # Files

    def get_archive(self, name, path):
        container = self._container(name)
        content = self._world.read_file(container, path)
        if content is not None:
            return [_packed(((PurePosixPath(path).name, content),))], {}
        parent = str(PurePosixPath(path).parent).rstrip("/")
        below = [(file[len(parent) + 1 :], c) for file, c in container.files.items() if file.startswith(f"{path}/")]
        if not below:
            raise DockerError(404, f"Could not find the file {path}")
        return [_packed(tuple(below))], {}

    def put_archive(self, name, folder, data):
        container = self._container(name)
        files = _unpacked(data if isinstance(data, bytes) else b"".join(data))
        for file, content in files:
            self._world.write_file(container, f"{folder.rstrip('/')}/{file}", content)
        self._world.effect(f"{name} gets {', '.join(PurePosixPath(file).name for file, _content in files) or folder}")

    def head(self, url, params):
        container = self.all_containers.get(url.split("/")[-2])
        found = container is not None and self._world.read_file(container, params["path"]) is not None
        return SimpleNamespace(ok=found, status_code=200 if found else 404, headers={}, raise_for_status=lambda: None)

    def diff(self, name):
        files = map(PurePosixPath, self._container(name).files)
        added = {str(path) for file in files for path in (file, *file.parents[:-2])}
        return [{"Path": path, "Kind": _FILE_ADDED} for path in sorted(added)]

    # Volumes

    def volumes(self):
        return {"Volumes": [{"Name": volume.name, "Labels": volume.labels} for volume in self.all_volumes.values()]}

    def create_volume(self, name, labels):
        if name not in self.all_volumes:
            self.all_volumes[name] = Volume(name, labels)
            self._world.effect(f"volume {name} created")

    def remove_volume(self, name):
        if name not in self.all_volumes:
            raise DockerError(404, "no such volume")
        if self.users_of(self.all_volumes[name]):
            raise DockerError(409, "volume is in use")
        self._world.erase_volumes(self.all_volumes.pop(name).node)
        self._world.effect(f"volume {name} removed")

    # Networks

    def networks(self):
        return [self.inspect_network(name) for name in self.all_networks]

    def inspect_network(self, name):
        network = self._network(name)
        pool = {"Subnet": network.subnet, "Gateway": _addresses(network.subnet)[0]}
        return {"Name": name, "Labels": network.labels, "IPAM": {"Config": [pool]}}

    def create_network(self, name, ipam, labels, **_options):
        subnet = ipam["Config"][0]["Subnet"]
        if name in self.all_networks:
            raise DockerError(409, f"network with name {name} already exists")
        if any(ip_network(subnet).overlaps(ip_network(other.subnet)) for other in self.all_networks.values()):
            raise DockerError(403, "Pool overlaps with other one on this address space")
        self.all_networks[name] = Network(subnet, labels)
        self._world.effect(f"network {name} created")

    def remove_network(self, name):
        self._network(name)
        if any(container.running and name in container.endpoints for container in self.all_containers.values()):
            raise DockerError(403, f"network {name} has active endpoints")
        del self.all_networks[name]
        self._world.effect(f"network {name} removed")

    def connect_container_to_network(self, name, network, ipv4_address="", **_options):
        self._container(name).endpoints[network] = Endpoint(self._network(network), ipv4_address)
        self._world.effect(f"{name} connected to {network} at {ipv4_address}")

    def disconnect_container_from_network(self, name, network, **_options):
        container = self._container(name)
        if container.endpoints.pop(network, None):
            container.address = ""
            self._world.effect(f"{container.name} disconnected from {network}")

    # Changes that are no effect of a run, for faults and for the clusters of other tools

    def add_container(self, name, config):
        container = Container(f"id-{next(self._world.numbers)}", name, config, self._world.image_files(config["Image"]))
        host = config.get("HostConfig", {})
        for network, settings in config.get("NetworkingConfig", {}).get("EndpointsConfig", {}).items():
            address = (settings.get("IPAMConfig") or {}).get("IPv4Address", "")
            container.endpoints[network] = Endpoint(self._network(network), address)
        for other in host.get("VolumesFrom", ()):
            container.mounts.update(self._container(other.partition(":")[0]).mounts)
        for source, target, *_options in (bind.split(":") for bind in host.get("Binds", ())):
            if not source.startswith("/"):
                container.mounts[target] = self.all_volumes.setdefault(source, Volume(source))
        self.all_containers[name] = container
        self._world.created(container)
        return container

    def discard_container(self, container):
        """Removes it as `docker rm --force --volumes` does, and returns the volumes that go with it."""
        del self.all_containers[container.name]
        container.stop()
        unused = [volume for volume in container.mounts.values() if volume.anonymous and not self.users_of(volume)]
        return [self.all_volumes.pop(volume.name) for volume in unused]

    def boot(self, container):
        """Starts it on its fixed address, or else on the lowest one that no running container has."""
        taken = {other.address for other in self.all_containers.values()}
        for name, endpoint in container.endpoints.items():
            if self.all_networks.get(name) is not endpoint.network:
                raise DockerError(404, f"network {name} not found")
            if endpoint.fixed_address and not endpoint.network.takes_fixed_addresses:
                raise DockerError(400, "user specified IP address is supported only with user configured subnets")
            if endpoint.fixed_address and endpoint.fixed_address in taken:
                raise DockerError(403, "Address already in use")
            free = (address for address in _addresses(endpoint.network.subnet)[1:] if address not in taken)
            container.address = endpoint.fixed_address or next(free)
        container.running, container.started_at = True, self._world.now
        self._world.booted(container)

    def users_of(self, volume):
        return [container for container in self.all_containers.values() if volume in container.mounts.values()]

    def _container(self, name):
        found = self.all_containers.get(name) or next((c for c in self.all_containers.values() if c.id == name), None)
        if found is None:
            raise DockerError(404, f"No such container: {name}")
        return found

    def _running(self, name):
        container = self._container(name)
        if container.status != "running":
            raise DockerError(409, f"Container {name} is {container.status}")
        return container

    def _network(self, name):
        if name not in self.all_networks:
            raise DockerError(404, f"network {name} not found")
        return self.all_networks[name]


@lru_cache(maxsize=64)
def timestamp(seconds):
    return datetime.fromtimestamp(int(seconds), timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


@lru_cache(maxsize=64)
def parsed_json(content):
    """For callers that do not change the result."""
    return json.loads(content)


def _network_settings(container):
    return {
        "Networks": {
            name: {"IPAddress": container.address, "IPAMConfig": {"IPv4Address": endpoint.fixed_address}}
            for name, endpoint in container.endpoints.items()
        }
    }


@lru_cache
def _addresses(subnet):
    """The first few, of which the very first is the gateway's."""
    return [str(ip_network(subnet)[place]) for place in range(1, 30)]


@lru_cache(maxsize=64)
def _packed(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@lru_cache(maxsize=64)
def _unpacked(data):
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        return [(entry.name, archive.extractfile(entry).read()) for entry in archive if entry.isreg()]
