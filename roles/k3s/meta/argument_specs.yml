---
argument_specs:
  main:
    short_description: Manage a k3s cluster on a Docker or Podman engine
    description:
      - Passes each variable that is set to the option of M(evenkeel.kube.cluster) with the same name.
      - Keeps the module's result in C(k3s_result).
    author: The evenkeel.kube maintainers
    options:
      k3s_runtime:
        description: What the nodes are.
        type: str
        required: true
        choices: [container]
      k3s_config:
        description: Settings of k3s, for all nodes or under C(servers) or C(agents).
        type: dict
      k3s_name:
        description: Name of the cluster. Defaults to C(evenkeel_cluster), else C(evenkeel).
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
      k3s_version:
        description: Kubernetes version, which selects an official node image.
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
        description: Whether to check the engine's host before creating anything.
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
        description: Seconds allowed for the whole task; 600 if unset.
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
