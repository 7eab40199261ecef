---
argument_specs:
  main:
    short_description: Manage a MicroK8s cluster on inventory hosts
    description:
      - Builds, grows and heals the cluster of the groups C(control_planes) and C(workers).
      - Keeps its result in C(microk8s_result).
    author: The evenkeel.kube maintainers
    options:
      microk8s_name:
        description: Name of the cluster. Defaults to C(evenkeel_cluster), else C(evenkeel).
        type: str
      microk8s_channel:
        description: The snap's channel, such as C(1.33/stable). If unset, the cluster's, else the store's default.
        type: raw
      microk8s_snap_dir:
        description: A folder on the controller with the files of C(snap download), and archives of images.
        type: str
      microk8s_hold:
        description: Whether to keep snapd from refreshing MicroK8s by itself.
        type: bool
        default: true
      microk8s_addons:
        description: Add-ons by name, each C(true), C(false) or its arguments; or a list of names.
        type: raw
      microk8s_users:
        description: Accounts that may use C(microk8s kubectl) without sudo.
        type: list
        elements: str
      microk8s_registries:
        description: Mirrors, credentials and certificates as in k3s's C(registries.yaml), as a mapping or as text.
        type: raw
        version_added: 0.2.0
      microk8s_tls_sans:
        description: Extra names and addresses for the API server's certificate.
        type: list
        elements: str
      microk8s_api_endpoint:
        description: The fixed HOST or HOST:PORT by which clients reach the API.
        type: str
      microk8s_kubeconfig:
        description: Where on the controller to write the kubeconfig; C(~/.kube/evenkeel/NAME.yaml) if unset.
        type: path
      microk8s_merge_kubeconfig:
        description: Whether to merge the cluster's entry into a kubeconfig that holds others.
        type: bool
      microk8s_preflight:
        description: Whether to check the hosts before changing anything.
        type: bool
      microk8s_timeout:
        description: Seconds allowed for each step; 600 if unset.
        type: int
      evenkeel_ignore_problems:
        description: Problem codes that do not fail the run, as a list or with commas.
        type: list
        elements: str
        version_added: 0.3.0
