---
# What a system container needs to be a Kubernetes node. Add it to a profile with a root disk, such as default.
# Root in such a container is root on its host, so it isolates nothing.
description: Kubernetes node
config:
  # Otherwise Incus itself may not start after a power cut until somebody calls it.
  boot.autostart: "true"
  security.privileged: "true"
  security.nesting: "true"
  # A container cannot load modules, so Incus does before it starts one.
  linux.kernel_modules: br_netfilter,ip6_tables,ip_tables,nf_conntrack,nf_nat,overlay
  # snapd and containerd load AppArmor profiles, the kubelet sets sysctls, and Calico's pods are privileged.
  raw.lxc: |
    lxc.apparmor.profile=unconfined
    lxc.cap.drop=
    lxc.cgroup2.devices.allow=a
    lxc.mount.auto=proc:rw sys:rw cgroup:rw
devices:
  # The kubelet learns from the kernel's log which processes were killed for lack of memory.
  kmsg:
    type: unix-char
    source: /dev/kmsg
    path: /dev/kmsg
  # Calico mounts it.
  bpf:
    type: disk
    source: /sys/fs/bpf
    path: /sys/fs/bpf
