---
argument_specs:
  main:
    short_description: Manage a kind cluster on a Docker or Podman engine
    description:
      - Passes each variable that is set to the option of M(evenkeel.kube.cluster) with the same name.
      - Can install the engine, and give the controller a kubeconfig for the cluster of each inventory host.
      - Keeps the module's result in C(kind_result).
    author: The evenkeel.kube maintainers
    options:
      kind_name:
        description: Name of the cluster. Defaults to C(evenkeel_cluster), else the name in C(kind_config), else C(evenkeel).
        type: str
      kind_config:
        description: A kind config, as the path of a file on the host, as text or as a mapping. Other variables win.
        type: raw
        version_added: 0.2.0
      kind_state:
        description: Wanted state; C(started) if unset. C(present) leaves a stopped cluster stopped.
        type: str
        choices: [started, present, stopped, restarted, absent]
      kind_control_planes:
        description: Number of control planes. A new cluster gets 1 if unset.
        type: int
      kind_workers:
        description: Number of workers. A new cluster gets none if unset.
        type: int
      kind_servers:
        description: Another name for C(kind_control_planes). A list or a mapping is left alone.
        type: raw
        version_added: 0.3.0
      kind_agents:
        description: Another name for C(kind_workers). A list or a mapping is left alone.
        type: raw
        version_added: 0.3.0
      kind_version:
        description: Kubernetes version, which selects an official node image.
        type: str
      kind_image:
        description: Node image.
        type: str
      kind_balancer_image:
        description: HAProxy image for the load balancer.
        type: str
      kind_subnet:
        description: Subnet of the cluster's network. Fixed at creation.
        type: str
      kind_api_address:
        description: Host address on which the API listens; loopback if unset. Fixed at creation.
        type: str
      kind_api_port:
        description: Host port on which the API listens. Fixed at creation.
        type: int
      kind_tls_sans:
        description: Extra names and addresses for the API server's certificate.
        type: list
        elements: str
      kind_ports:
        description: Ports to publish, as C(8080:80) or as mappings with a node selector.
        type: list
        elements: raw
      kind_mounts:
        description: Host paths to mount, as C(/src:/dst:ro) or as mappings with a node selector.
        type: list
        elements: raw
      kind_env:
        description: Environment variables for the nodes.
        type: dict
      kind_registries:
        description: Mirrors, credentials and a local registry, as a mapping or as YAML text.
        type: raw
        version_added: 0.2.0
      kind_upgrade_batch:
        description: How many workers an upgrade takes at once.
        type: int
        version_added: 0.2.0
      kind_upgrade_snapshots:
        description: Folder for the snapshot that is taken before an upgrade.
        type: path
        version_added: 0.2.0
      kind_kubeconfig:
        description: Where to write the kubeconfig; C(~/.kube/evenkeel/NAME.yaml) if unset.
        type: path
      kind_merge_kubeconfig:
        description: Whether to merge the cluster's entry into a kubeconfig that holds others.
        type: bool
      kind_wait:
        description: Whether to wait until the cluster is usable.
        type: bool
      kind_preflight:
        description: Whether to check the engine's host before creating anything.
        type: bool
      kind_recover:
        description: Whether etcd may be rebuilt from one member when its majority is lost for good.
        type: bool
      kind_delete_local_data:
        description: Whether a node that holds local persistent data may be removed.
        type: bool
      kind_ignore_disruption_budgets:
        description: Whether draining a node may override disruption budgets.
        type: bool
      kind_timeout:
        description: Seconds allowed for the whole task; 600 if unset.
        type: int
      kind_docker_host:
        description: Engine URL. If unset, C(DOCKER_HOST), the Docker context, then the usual sockets.
        type: str
      kind_tls:
        description: Whether to reach the engine over TLS.
        type: bool
      kind_validate_certs:
        description: Whether to verify the engine's certificate.
        type: bool
      kind_ca_path:
        description: CA certificate that signed the engine's certificate.
        type: path
      kind_client_cert:
        description: Client certificate for the engine.
        type: path
      kind_client_key:
        description: Path of the client certificate's key.
        type: path
      kind_install_engine:
        description: Whether to install the engine, the Docker SDK and PyYAML from the system's packages.
        type: bool
        default: false
      kind_engine:
        description: The engine to use. If unset, the installed one, else Docker if the system packages it, else Podman.
        type: str
        choices: [docker, podman]
      kind_expose_api:
        description: >-
          Whether the API listens on C(evenkeel_node_ip), else on every address. Fixed at creation.
          If unset, true only in the playbook C(site).
        type: bool
      kind_fetch_kubeconfig:
        description: Whether to keep a kubeconfig on the controller. If unset, true only in C(site) and C(reset).
        type: bool
      kind_controller_kubeconfig:
        description: Its path; C(~/.kube/evenkeel/NAME@HOST.yaml) if unset.
        type: path
      evenkeel_ignore_problems:
        description: Problem codes that do not fail the run, as a list or with commas.
        type: list
        elements: str
        version_added: 0.3.0
