---
# k3s behind a virtual address that kube-vip, running in the cluster, announces by ARP from one server at a time.
# The address must be free and in the servers' subnet. Nodes do not join through it, so it need not exist yet.
#   ansible-playbook -i k3s-virtual-address.yml evenkeel.kube.site
all:
  vars:
    ansible_user: ops
    evenkeel_distribution: k3s
    evenkeel_cluster: prod
    virtual_address: 192.0.2.10
    virtual_interface: eth0
    k3s_api_endpoint: "{{ virtual_address }}"
    k3s_manifests:
      kube-vip:
        - apiVersion: v1
          kind: ServiceAccount
          metadata: {name: kube-vip, namespace: kube-system}
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRole
          metadata: {name: kube-vip}
          rules:
            - apiGroups: [coordination.k8s.io]
              resources: [leases]
              verbs: [get, list, watch, create, update]
            - apiGroups: [""]
              resources: [nodes]
              verbs: [get, list, watch]
        - apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRoleBinding
          metadata: {name: kube-vip}
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-vip}
          subjects:
            - {kind: ServiceAccount, name: kube-vip, namespace: kube-system}
        - apiVersion: apps/v1
          kind: DaemonSet
          metadata: {name: kube-vip, namespace: kube-system}
          spec:
            selector:
              matchLabels: {app.kubernetes.io/name: kube-vip}
            template:
              metadata:
                labels: {app.kubernetes.io/name: kube-vip}
              spec:
                serviceAccountName: kube-vip
                hostNetwork: true
                nodeSelector: {node-role.kubernetes.io/control-plane: "true"}
                tolerations:
                  - operator: Exists
                containers:
                  - name: kube-vip
                    image: ghcr.io/kube-vip/kube-vip:v1.0.1
                    args: [manager]
                    securityContext:
                      capabilities:
                        add: [NET_ADMIN, NET_RAW]
                    env:
                      - {name: address, value: "{{ virtual_address }}"}
                      - {name: vip_subnet, value: "32"}
                      - {name: vip_interface, value: "{{ virtual_interface }}"}
                      - {name: vip_arp, value: "true"}
                      - {name: vip_leaderelection, value: "true"}
                      - {name: cp_enable, value: "true"}
                      - {name: cp_namespace, value: kube-system}
                      - {name: port, value: "6443"}
  children:
    control_planes:
      hosts:
        cp1: {ansible_host: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13}
    workers:
      hosts:
        w1: {ansible_host: 192.0.2.21}
