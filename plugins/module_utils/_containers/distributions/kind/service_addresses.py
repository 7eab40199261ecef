"""The unit on each control plane that gives Services of type LoadBalancer the nodes' addresses, as k3s does.

Nothing else is needed: kube-proxy sends what arrives at such an address and port to the Service's pods. All control
planes come to the same result, so they need no election.
"""

from __future__ import annotations

from ...._core.ports import API_PORT
from .node import ADMIN_KUBECONFIG, PKI

_UNIT = "evenkeel-service-addresses"
# Those of etcd, the API server, the kubelet, kube-proxy and the controllers, which a Service would take away from them.
_PORTS_OF_NODES = [2379, 2380, 2381, API_PORT, 10250, 10256, 10257, 10259]
# A change of nodes, pods or add-ons shows after this long.
_RESYNC_SECONDS = 15

# It reads the lists of Services, Nodes and pods, kube-proxy's ConfigMap, and the resources of MetalLB's API. It prints
# the path and the patch for each Service whose addresses must change. The older of two Services keeps a port.
PATCHES = rf"""
def ports: [.spec.ports[]? | "\(.port)/\(.protocol)"];
def addresses: [.status.loadBalancer.ingress[]? | .ip];
def ours: any(.metadata.managedFields[]?;
  .manager == "{_UNIT}" and .fieldsV1["f:status"]["f:loadBalancer"]["f:ingress"] != null);
def claimed: any(.metadata.finalizers[]?; . == "service.kubernetes.io/load-balancer-cleanup");
def selects($pod): .metadata.namespace == $pod.metadata.namespace and .spec.selector != null
  and all(.spec.selector | to_entries[]; $pod.metadata.labels[.key] == .value);
def host_ports: .spec.containers[].ports[]? | select(.hostPort) | "\(.hostPort)/\(.protocol)";

. as [$services, $nodes, $pods, $proxy, $metallb]
# In IPVS mode, every node would answer for the others' addresses.
| (($proxy.data["config.conf"] // "mode: ipvs" | test("mode: \"?ipvs")) or $metallb.resources != null) as $off
| [$nodes.items[].status.addresses[]? | select(.type == "InternalIP") | .address] as $all
| [$services.items[] | select(.spec.type == "LoadBalancer" and .spec.loadBalancerClass == null)
  | select(ours or addresses == [])]
| foreach sort_by([addresses == [], .metadata.creationTimestamp, .metadata.uid])[] as $service (
    {{taken: [{_PORTS_OF_NODES}[] | "\(.)/TCP"]}};
    (.taken + [$pods.items[] | . as $pod | select($service | selects($pod) | not) | host_ports]) as $taken
    | ($service | ports) as $ports
    | if $off or ($service | claimed) or ($ports - $taken) != $ports then .given = []
      else .taken += $ports
        | .given = [$service.spec.ipFamilies[] as $family | $all[] | select(contains(":") == ($family == "IPv6"))]
      end;
    select(.given != ($service | addresses))
    | "/api/v1/namespaces/\($service.metadata.namespace)/services/\($service.metadata.name)/status "
      + ({{metadata: {{resourceVersion: $service.metadata.resourceVersion}},
          status: {{loadBalancer: {{ingress: (if .given == [] then null else [{{ip: .given[]}}] end)}}}}}} | tojson))
"""
# A watch begins with the Services that exist. While there is none of that type, only curl and grep run.
_SCRIPT = rf"""
api() {{
  local path=$1; shift
  curl -q -gsN --max-time {2 * _RESYNC_SECONDS} --noproxy '*' --user-agent {_UNIT} --cert client.pem \
    --cacert {PKI}/ca.crt --resolve kubernetes:{API_PORT}:127.0.0.1 "$@" "https://kubernetes:{API_PORT}$path"
}}
update() {{
  {{
    api /api/v1/services
    api /api/v1/nodes
    api '/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed'
    api /api/v1/namespaces/kube-system/configmaps/kube-proxy
    api /apis/metallb.io/v1beta1 | sed 's/^404 page not found$/{{}}/'
  }} > read.json
  # An answer that is missing, or any error but that an object does not exist, must not pass for a change.
  jq -se 'length == 5 and all((.code // 404) == 404)' read.json > /dev/null || return
  jq -srf /etc/evenkeel/service-addresses.jq read.json | while read -r path patch; do
    api "$path" -X PATCH -H 'Content-Type: application/merge-patch+json' -d "$patch" -o /dev/null \
      -w "$path $patch %{{http_code}}\n"
  done
}}
umask 077
while sleep 1; do
  sed -En 's/^ *client-(certificate|key)-data: *//p' {ADMIN_KUBECONFIG} 2> /dev/null | base64 -d > client.pem
  [ -s client.pem ] || continue
  api '/api/v1/services?watch=1&timeoutSeconds={_RESYNC_SECONDS}' | grep --line-buffered -o '"type":"LoadBalancer"' |
    while read -r _; do
      while read -r -t 0.1 _; do :; done
      update
    done
done
"""
# Below /etc.
FILES = {
    "evenkeel/service-addresses": _SCRIPT,
    "evenkeel/service-addresses.jq": PATCHES,
    "systemd/system/kubelet.service.d/15-evenkeel.conf": f"[Unit]\nWants={_UNIT}.service\n",
    f"systemd/system/{_UNIT}.service": (
        "[Unit]\nDescription=Addresses for Services of type LoadBalancer\n"
        "[Service]\nExecStart=/bin/bash /etc/evenkeel/service-addresses\nRestart=always\nNice=5\n"
        f"RuntimeDirectory={_UNIT}\nWorkingDirectory=/run/{_UNIT}\n"
    ),
}
