"""The script that runs in a node's container before k3s, and the files that control it."""

from __future__ import annotations

from ...._k3s.paths import NODE_PASSWORD, RANCHER, DataFolder
from ...model import environment
from .. import aside

# A node in a container always has the default data-dir.
DATA = DataFolder()
ADMIN_KUBECONFIG = "/output/kubeconfig.yaml"
# The rest are below RANCHER.
SETTINGS = "k3s/config.yaml.d/50-evenkeel-settings.yaml"
# k3s starts once this says which cluster it belongs to, and never while HOLD has content.
JOIN = "k3s/config.yaml.d/60-evenkeel-join.yaml"
HOLD = "evenkeel/hold"
# The content of HOLD during a repair of files.
REPAIRING = b"repairing\n"
# With this present, a node that has lost its data or its password does not start.
JOINED = "evenkeel/joined"
# The host names that the container was not created with: k3d's on an adopted node, and the host records.
HOSTS = "evenkeel/hosts"
ENVIRONMENT = "evenkeel/environment"
MEMORY_VARIABLE = "EVENKEEL_MEMORY_KIB"
WAITING = "/run/evenkeel/waiting"
ASIDE = aside.new_folder(f"{DATA.root}/evenkeel", "db")

# The kernel hands controllers down only from a cgroup that holds no process, and an exec may add one meanwhile.
# The shell does the writing, since BusyBox's sed ends with 0 when its write is refused.
CGROUPS = """
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then (
  cd /sys/fs/cgroup
  mkdir -p init
  controllers=$(sed 's/[^ ][^ ]*/+&/g' cgroup.controllers)
  for try in 1 2 3 4 5 6 7 8 9; do
    for pid in $(cat cgroup.procs); do echo "$pid" > init/cgroup.procs || true; done 2>/dev/null
    if echo "$controllers" > cgroup.subtree_control; then exit 0; fi
    sleep 1
  done
  refuse 'the cgroup controllers cannot be enabled'
) fi
"""
# Docker's resolver is on the node's loopback, out of a pod's reach. Pods get it at the gateway's address.
_DNS = r"""
gateway=$(ip -4 route | sed -n 's/^default via \([0-9.]*\).*/\1/p' | head -n 1)
if [ -n "$gateway" ] && grep -q '^nameserver 127\.0\.0\.11$' /etc/resolv.conf; then
  echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet
  for protocol in udp tcp; do
    port=$(sed -n 's/^ *[0-9]*: 0B00007F:\([0-9A-F]*\) 00000000:0000 .*/\1/p' "/proc/net/$protocol" | head -n 1)
    for chain in PREROUTING OUTPUT; do
      iptables -w -t nat -I $chain -d "$gateway" -p $protocol --dport 53 -j DNAT --to "127.0.0.11:$((0x$port))"
    done
  done
  sed "s/^nameserver 127.0.0.11/nameserver $gateway/" /etc/resolv.conf > /run/evenkeel/resolv.conf
  export K3S_RESOLV_CONF="${K3S_RESOLV_CONF:-/run/evenkeel/resolv.conf}"
fi
"""
# The kubelet takes the node's capacity from here, whatever limit its container has.
_MEMORY = f"""
if [ -n "${{{MEMORY_VARIABLE}:-}}" ]; then
  sed "s/^MemTotal:.*/MemTotal: ${MEMORY_VARIABLE} kB/" /proc/meminfo > /run/evenkeel/meminfo
  mount --bind /run/evenkeel/meminfo /proc/meminfo
fi
"""
_GATE = f"""
while [ -s {RANCHER}/{HOLD} ] || [ ! -s {RANCHER}/{JOIN} ]; do
  [ -e {WAITING} ] || {{ echo 'evenkeel: k3s waits for the collection to configure it' >&2; : > {WAITING}; }}
  sleep 0.2
done
rm -f {WAITING}
"""
# Flannel would take the default route's interface. On two networks, the engine chooses that route and the names anew
# at each start.
_FLANNEL = rf"""
if [ -e /sys/class/net/eth1 ] && ! echo "$*" | grep -qrs flannel-iface - {RANCHER}/k3s; then
  own=$(sed -n 's/^node-ip: "\([0-9.]*\).*/\1/p' {RANCHER}/{SETTINGS} || true)
  interface=$(ip -4 -o addr | sed -n "s|^[0-9]*: \([^ ]*\) *inet $own/.*|\1|p")
  [ -z "$interface" ] || set -- "$@" "--flannel-iface=$interface"
fi
"""
# Left to itself, k3s would start a second cluster, join again behind our back, or be rejected for ever.
_GUARDS = f"""
[ ! -e {DATA.tombstone} ] || refuse 'this server was removed from etcd'
if [ -e {RANCHER}/{JOINED} ] && [ "$1" = server ]; then
  ls {DATA.etcd_wal}/*.wal >/dev/null 2>&1 || [ -s {DATA.sqlite} ] || refuse 'this server has lost its data'
elif [ -e {RANCHER}/{JOINED} ]; then
  [ -s {NODE_PASSWORD} ] || refuse 'this agent has lost its password'
fi
if grep -q '^server:' {RANCHER}/{JOIN}; then
  unset K3S_URL
  for word; do shift; [ "$word" = --cluster-init ] || set -- "$@" "$word"; done
fi
"""
# k3s makes etcd, copies the keys, and renames state.db last. Cut short, it would go on with whatever had been copied.
_UNDO_MIGRATION = f"""
if grep -q '^cluster-init:' {RANCHER}/{JOIN} && [ -e {DATA.sqlite} ] && [ -d {DATA.etcd_wal} ]; then
  {ASIDE}
  mv {DATA.database}/etcd "$aside"
  echo '{{}}' > {RANCHER}/{JOIN}
fi
"""
# It ends with k3s in its place, so the container lives exactly as long as k3s does.
SCRIPT = f"""#!/bin/sh
set -eu
refuse() {{ echo "evenkeel: k3s is not started: $1" >&2; exit 1; }}
mkdir -p /run/evenkeel /output
{CGROUPS}
mount --make-rshared /
[ ! -s {RANCHER}/{HOSTS} ] || cat {RANCHER}/{HOSTS} >> /etc/hosts
{_DNS}{_MEMORY}{_GATE}{_UNDO_MIGRATION}{_GUARDS}{_FLANNEL}
{environment.reading(f"{RANCHER}/{ENVIRONMENT}")}
exec /bin/k3s "$@"
"""
