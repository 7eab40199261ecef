---
argument_specs:
  main:
    short_description: Manage a kind cluster on a Docker or Podman engine
    description:
      - Creates, scales, stops, starts or removes a kind cluster. The role passes each variable that you set to the
        option of M(evenkeel.kube.cluster) that has the same name without the prefix C(kind_).
      - On inventory hosts, it can also install the container engine, and give the controller a kubeconfig for the
        cluster on each host.
      - The role stores the module's result in the variable C(kind_result). The path of the kubeconfig is in
        C(kind_result.cluster.kubeconfig).
    author: The evenkeel.kube maintainers
    options:
      kind_name:
        description:
          - The name of the cluster. It defaults to C(evenkeel_cluster), then to the name in O(kind_config), and
            otherwise to V(evenkeel).
        type: str
      kind_config:
        description:
          - A kind configuration file. Give the path of a file on the host, the file's text, or a mapping. The other
            variables take precedence over its settings.
        type: raw
        version_added: 0.2.0
      kind_state:
        description:
          - The state that the cluster should be in. The default is V(started). V(present) is the same, but leaves a
            stopped cluster stopped.
        type: str
        choices: [started, present, stopped, restarted, absent]
      kind_control_planes:
        description: The number of control planes. A new cluster gets one by default.
        type: int
      kind_workers:
        description: The number of workers. A new cluster gets none by default.
        type: int
      kind_servers:
        description: Another name for O(kind_control_planes). If the value is a list or a mapping, the role ignores it.
        type: raw
        version_added: 0.3.0
      kind_agents:
        description: Another name for O(kind_workers). If the value is a list or a mapping, the role ignores it.
        type: raw
        version_added: 0.3.0
      kind_version:
        description: The Kubernetes version, which selects an official node image.
        type: str
      kind_image:
        description: The container image of the nodes.
        type: str
      kind_balancer_image:
        description: The HAProxy image for the load balancer in front of the node containers.
        type: str
      kind_subnet:
        description: The IPv4 range of the cluster's container network. It cannot change after the cluster is created.
        type: str
      kind_network:
        description: An existing network of the engine that the node containers join as well, such as one of Compose.
        type: str
        version_added: 0.3.0
      kind_api_address:
        description:
          - The address on the engine's host where the Kubernetes API listens. It defaults to the loopback address, or
            to all addresses if the engine is on another machine. It cannot change after the cluster is created.
        type: str
      kind_api_port:
        description:
          - The port on the engine's host where the Kubernetes API listens. It cannot change after the cluster is
            created.
        type: int
      kind_tls_sans:
        description: Extra host names and IP addresses for the API server's certificate.
        type: list
        elements: str
      kind_ports:
        description:
          - Ports of the node containers to publish, such as V(8080:80). See O(evenkeel.kube.cluster#module:ports) for
            all forms.
        type: list
        elements: raw
      kind_mounts:
        description:
          - Host paths to mount into the node containers, such as V(/src:/dst:ro). See
            O(evenkeel.kube.cluster#module:mounts) for all forms.
        type: list
        elements: raw
      kind_env:
        description: Environment variables for the node containers.
        type: dict
      kind_manifests:
        description:
          - Files, folders or text with Kubernetes objects to apply. See O(evenkeel.kube.cluster#module:manifests).
        type: list
        elements: raw
        version_added: 0.3.0
      kind_registries:
        description:
          - Registry mirrors, credentials and a local registry, as a mapping or as YAML text. See
            O(evenkeel.kube.cluster#module:registries) for the format.
        type: raw
        version_added: 0.2.0
      kind_upgrade_batch:
        description: The number of workers that are upgraded at the same time.
        type: int
        version_added: 0.2.0
      kind_upgrade_snapshots:
        description: The folder for the snapshot that is taken before an upgrade.
        type: path
        version_added: 0.2.0
      kind_kubeconfig:
        description: The path to write the kubeconfig to. It defaults to C(~/.kube/evenkeel/NAME.yaml).
        type: path
      kind_merge_kubeconfig:
        description: Whether to merge the cluster into a kubeconfig that also holds other clusters.
        type: bool
      kind_wait:
        description: Whether to wait until the nodes are ready, and pods can run and resolve names.
        type: bool
      kind_preflight:
        description: Whether to check the engine's host before anything is created.
        type: bool
      kind_raise_limits:
        description: Whether inotify limits of the engine's host that are too low may be raised.
        type: bool
        version_added: 0.3.0
      kind_recover:
        description: Whether to rebuild etcd from one member if it has permanently lost a majority of its members.
        type: bool
      kind_delete_local_data:
        description: Whether a node may be removed although it holds persistent data.
        type: bool
      kind_ignore_disruption_budgets:
        description: Whether draining a node may delete pods that a PodDisruptionBudget protects.
        type: bool
      kind_timeout:
        description: The time limit for the whole task, in seconds. The default is 600.
        type: int
      kind_docker_host:
        description:
          - The URL of the Docker or Podman API. It defaults to E(DOCKER_HOST), then to the current Docker context, and
            then to the usual sockets.
        type: str
      kind_tls:
        description: Whether to connect to the container engine with TLS.
        type: bool
      kind_validate_certs:
        description: Whether to verify the container engine's TLS certificate.
        type: bool
      kind_ca_path:
        description: The path of the CA certificate that signed the container engine's certificate.
        type: path
      kind_client_cert:
        description: The path of the TLS client certificate for the container engine.
        type: path
      kind_client_key:
        description: The path of the private key for O(kind_client_cert).
        type: path
      kind_install_engine:
        description:
          - Whether to install the container engine, the Docker SDK for Python and PyYAML from the system's packages.
        type: bool
        default: false
      kind_engine:
        description:
          - The container engine to use. It defaults to the one that is installed. If none is, it defaults to Docker
            where the system has a package for it, and otherwise to Podman.
        type: str
        choices: [docker, podman]
      kind_expose_api:
        description:
          - Whether other machines can reach the Kubernetes API. It then listens on O(kind_api_address), or else on
            C(evenkeel_node_ip), or else on every IPv4 address. This cannot change after the cluster is created.
          - It defaults to V(true) in the playbook C(site), and to V(false) elsewhere.
        type: bool
      kind_fetch_kubeconfig:
        description:
          - Whether to keep a kubeconfig for the cluster on the controller. Its path and API URL are then in
            C(kind_result.controller.kubeconfig) and C(kind_result.controller.api_url).
          - It defaults to V(true) in the playbooks C(site) and C(reset), and to V(false) elsewhere.
        type: bool
      kind_controller_kubeconfig:
        description: The path of the kubeconfig on the controller. It defaults to C(~/.kube/evenkeel/NAME@HOST.yaml).
        type: path
      evenkeel_ignore_problems:
        description: Problem codes that should not fail the run, as a list or as a comma-separated string.
        type: list
        elements: str
        version_added: 0.3.0
