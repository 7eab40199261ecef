"""server/manifests: rewritten and applied in full at every start, then applied file by file as they change."""

from __future__ import annotations

import base64
import gzip
import json

import yaml

from .runtime import RetryError, background, every, info, log, template, write
from .web import MERGE

PACKAGED = ("coredns", "local-storage", "rolebindings")
APPLIED = "objectset.rio.cattle.io/applied"


def packaged(options, name):
    servers = options["cluster-dns"]
    dns = {"dns": servers[0], "servers": '", "'.join(servers)}
    families = "RequireDualStack" if servers[1:] else "SingleStack"
    return template(f"{name}.yaml", domain=options["cluster-domain"], families=families, **dns)


def stage(options):
    for name in PACKAGED:
        if name not in options["disable"]:
            write(options.server_dir / f"manifests/{name}.yaml", packaged(options, name))


def dropped(before, after):
    """A merge patch that removes what the last manifest set and this one does not, whoever has written it since."""
    patch = {}
    for key, value in before.items():
        if key not in after and not isinstance(value, dict):
            patch[key] = None
        elif isinstance(value, dict) and isinstance(after.get(key, {}), dict):
            inner = dropped(value, after.get(key, {}))
            if inner:
                patch[key] = inner
    return patch


class Deployer:
    def __init__(self, options, api):
        self.options = options
        self.api = api
        self.seen = {}

    def path(self, item):
        root = f"/apis/{item['apiVersion']}" if "/" in item["apiVersion"] else f"/api/{item['apiVersion']}"
        for resource in self.api.call("GET", root)["resources"]:
            if resource["kind"] == item["kind"] and "/" not in resource["name"]:
                scope = f"/namespaces/{item['metadata'].get('namespace', 'default')}" if resource["namespaced"] else ""
                return f"{root}{scope}/{resource['name']}/{item['metadata']['name']}"
        raise RetryError(f"the server could not find the requested resource {item['kind']}")

    def apply(self, item):
        path = self.path(item)
        live = self.api.find(path) or {"metadata": {}}
        record = live["metadata"].get("annotations", {}).get(APPLIED)
        stale = dropped(json.loads(gzip.decompress(base64.b64decode(record))), item) if record else {}
        if stale:
            self.api.call("PATCH", path, stale, MERGE)
        record = base64.b64encode(gzip.compress(json.dumps(item, default=str).encode(), mtime=0)).decode()
        item["metadata"]["annotations"] = (item["metadata"].get("annotations") or {}) | {APPLIED: record}
        self.api.call("PATCH", f"{path}?fieldManager=deploy@k3s&force=true", item, "application/apply-patch+yaml")

    def process(self, file):
        content = file.read_text()
        if self.seen.get(file) == content:
            return
        items = list(filter(None, yaml.safe_load_all(content)))
        if file.stem in self.options["disable"]:
            for item in items:
                self.api.find(self.path(item), "DELETE")
            file.unlink()
            return
        for item in items:
            self.apply(item)
        self.seen[file] = content
        info(f'Applied manifest at "{file}"')

    def sweep(self):
        for file in sorted((self.options.server_dir / "manifests").rglob("[!.]*")):
            if file.suffix in {".yaml", ".yml", ".json"} and not file.with_name(f"{file.name}.skip").exists():
                try:
                    self.process(file)
                except (RetryError, OSError, yaml.YAMLError, KeyError, TypeError) as error:
                    log("error", f"Failed to process config: failed to process {file}: {error}")


def start(options, api):
    deployer = Deployer(options, api)
    deployer.sweep()
    info("Cluster dns configmap has been set successfully")
    background(every, 3, "Failed to apply manifests", deployer.sweep)
