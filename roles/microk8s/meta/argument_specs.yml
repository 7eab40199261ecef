---
argument_specs:
  main:
    short_description: Manage a MicroK8s cluster on inventory hosts
    description:
      - Installs MicroK8s on the hosts in the inventory groups C(control_planes) and C(workers), and joins them into a
        cluster. Later runs add new hosts and repair nodes that are down.
      - The role stores RV(evenkeel.kube.fleet#module:cluster), RV(evenkeel.kube.fleet#module:steps) and
        RV(evenkeel.kube.fleet#module:problems) in the variable C(microk8s_result).
    author: The evenkeel.kube maintainers
    options:
      microk8s_name:
        description: The name of the cluster. It defaults to C(evenkeel_cluster), and otherwise to V(evenkeel).
        type: str
      microk8s_channel:
        description:
          - The snap channel to install from, such as V(1.35/stable). It defaults to the channel of the existing
            cluster, and otherwise to the default channel of the Snap Store.
        type: raw
      microk8s_snap_dir:
        description:
          - A folder on the controller that holds the files from C(snap download), and archives of container images. Use
            it for hosts that cannot reach the Snap Store.
        type: str
      microk8s_hold:
        description: Whether to stop snapd from refreshing MicroK8s automatically.
        type: bool
        default: true
      microk8s_addons:
        description:
          - The add-ons to enable or disable. Give a list of names, or a mapping from each name to V(true), V(false) or
            the add-on's arguments.
        type: raw
      microk8s_users:
        description: The user accounts that may run C(microk8s kubectl) without sudo.
        type: list
        elements: str
      microk8s_registries:
        description:
          - Registry mirrors, credentials and certificates in the format of k3s's C(registries.yaml), as a mapping or as
            text.
        type: raw
        version_added: 0.2.0
      microk8s_tls_sans:
        description: Extra host names and IP addresses for the API server's certificate.
        type: list
        elements: str
      microk8s_api_endpoint:
        description: A fixed address at which clients reach the Kubernetes API, as C(HOST) or C(HOST:PORT).
        type: str
      microk8s_kubeconfig:
        description:
          - The path on the controller to write the kubeconfig to. It defaults to C(~/.kube/evenkeel/NAME.yaml).
        type: path
      microk8s_merge_kubeconfig:
        description: Whether to merge the cluster into a kubeconfig that also holds other clusters.
        type: bool
      microk8s_preflight:
        description: Whether to check the hosts before anything is changed.
        type: bool
      microk8s_timeout:
        description: The time limit for each step, in seconds. The default is 600.
        type: int
      evenkeel_ignore_problems:
        description: Problem codes that should not fail the run, as a list or as a comma-separated string.
        type: list
        elements: str
        version_added: 0.3.0
