---
argument_specs:
  main:
    short_description: Manage a k3s cluster on inventory hosts, or on a Docker or Podman engine
    description:
      - On hosts, builds, grows and heals the cluster of the groups C(control_planes) and C(workers).
      - In containers, passes each variable that is set to the option of M(evenkeel.kube.cluster) with the same name.
      - Keeps its result in C(k3s_result).
    author: The evenkeel.kube maintainers
    options:
      k3s_runtime:
        description: What the nodes are.
        type: str
        default: host
        choices: [host, container]
      k3s_channel:
        description: On hosts, the channel that gives a new cluster its version; C(stable) if unset.
        type: str
      k3s_airgap_dir:
        description: On hosts, a folder on the controller with the release's binary and image archives.
        type: str
      k3s_releases_url:
        description: On hosts, a mirror of k3s's releases.
        type: str
      k3s_channels_url:
        description: On hosts, a mirror of k3s's channels.
        type: str
      k3s_registries:
        description: The content of C(registries.yaml), as a mapping or as text.
        type: raw
      k3s_manifests:
        description: On hosts, manifests by name, each as text, an object or a list of objects.
        type: dict
      k3s_token:
        description: On hosts, the token of a new cluster; random if unset.
        type: str
      k3s_api_endpoint:
        description: On hosts, the fixed HOST or HOST:PORT by which clients reach the API.
        type: str
      k3s_config:
        description: Settings of k3s, for all nodes or under C(servers) or C(agents).
        type: dict
      k3s_k3d_config:
        description: In containers, a k3d config, as the path of a file on the host, as text or as a mapping. Other variables win.
        type: raw
        version_added: 0.2.0
      k3s_upgrade_batch:
        description: In containers, how many workers an upgrade takes at once.
        type: int
        version_added: 0.2.0
      k3s_upgrade_snapshots:
        description: In containers, the folder for the snapshot that is taken before an upgrade.
        type: path
        version_added: 0.2.0
      k3s_name:
        description: Name of the cluster. Defaults to C(evenkeel_cluster), else the name in C(k3s_k3d_config), else C(evenkeel).
        type: str
      k3s_state:
        description: Wanted state; C(started) if unset. C(present) leaves a stopped cluster stopped.
        type: str
        choices: [started, present, stopped, restarted, absent]
      k3s_control_planes:
        description: Number of control planes. A new cluster gets 1 if unset.
        type: int
      k3s_workers:
        description: Number of workers. A new cluster gets none if unset.
        type: int
      k3s_servers:
        description: In containers, another name for C(k3s_control_planes). A list or a mapping is left alone.
        type: raw
        version_added: 0.3.0
      k3s_agents:
        description: In containers, another name for C(k3s_workers). A list or a mapping is left alone.
        type: raw
        version_added: 0.3.0
      k3s_version:
        description: On hosts, a release such as C(v1.31.4+k3s1). In containers, the version that selects an official image.
        type: str
      k3s_image:
        description: Node image.
        type: str
      k3s_balancer_image:
        description: HAProxy image for the load balancer.
        type: str
      k3s_subnet:
        description: Subnet of the cluster's network. Fixed at creation.
        type: str
      k3s_api_address:
        description: Host address on which the API listens; loopback if unset. Fixed at creation.
        type: str
      k3s_api_port:
        description: Host port on which the API listens. Fixed at creation.
        type: int
      k3s_tls_sans:
        description: Extra names and addresses for the API server's certificate.
        type: list
        elements: str
      k3s_ports:
        description: Ports to publish, as C(8080:80) or as mappings with a node selector.
        type: list
        elements: raw
      k3s_mounts:
        description: Host paths to mount, as C(/src:/dst:ro) or as mappings with a node selector.
        type: list
        elements: raw
      k3s_env:
        description: Environment variables for the nodes.
        type: dict
      k3s_kubeconfig:
        description: Where to write the kubeconfig; C(~/.kube/evenkeel/NAME.yaml) if unset.
        type: path
      k3s_merge_kubeconfig:
        description: Whether to merge the cluster's entry into a kubeconfig that holds others.
        type: bool
      k3s_wait:
        description: Whether to wait until the cluster is usable.
        type: bool
      k3s_preflight:
        description: Whether to check the hosts before creating anything.
        type: bool
      k3s_recover:
        description: Whether etcd may be rebuilt from one member when its majority is lost for good.
        type: bool
      k3s_delete_local_data:
        description: Whether a node that holds local persistent data may be removed.
        type: bool
      k3s_ignore_disruption_budgets:
        description: Whether draining a node may override disruption budgets.
        type: bool
      k3s_timeout:
        description: Seconds allowed for the whole task, or on hosts for each step; 600 if unset.
        type: int
      k3s_docker_host:
        description: Engine URL. If unset, C(DOCKER_HOST), the Docker context, then the usual sockets.
        type: str
      k3s_tls:
        description: Whether to reach the engine over TLS.
        type: bool
      k3s_validate_certs:
        description: Whether to verify the engine's certificate.
        type: bool
      k3s_ca_path:
        description: CA certificate that signed the engine's certificate.
        type: path
      k3s_client_cert:
        description: Client certificate for the engine.
        type: path
      k3s_client_key:
        description: Path of the client certificate's key.
        type: path
      evenkeel_ignore_problems:
        description: Problem codes that do not fail the run, as a list or with commas.
        type: list
        elements: str
        version_added: 0.3.0
