---
argument_specs:
  main:
    short_description: Manage a k3s cluster on inventory hosts, or on a Docker or Podman engine
    description:
      - By default, the role installs k3s on the hosts in the inventory groups C(control_planes) and C(workers), and
        joins them into a cluster. Later runs add new hosts and repair nodes that are down.
      - With O(k3s_runtime=container), it runs the nodes as containers. It then passes each variable that you set to the
        option of M(evenkeel.kube.cluster) that has the same name without the prefix C(k3s_).
      - The role stores its result in the variable C(k3s_result). In containers, this is the module's result. On hosts,
        it holds RV(evenkeel.kube.fleet#module:cluster), RV(evenkeel.kube.fleet#module:steps) and
        RV(evenkeel.kube.fleet#module:problems).
    author: The evenkeel.kube maintainers
    options:
      k3s_runtime:
        description:
          - V(host) installs k3s on the play's hosts themselves. V(container) runs the nodes as containers on a Docker
            or Podman engine.
        type: str
        default: host
        choices: [host, container]
      k3s_channel:
        description: The release channel from which a new cluster on hosts takes its version. The default is V(stable).
        type: str
      k3s_airgap_dir:
        description:
          - A folder on the controller that holds the binary and the image archives of a k3s release. Hosts get these
            files and download nothing.
        type: str
      k3s_releases_url:
        description: The URL of a mirror from which hosts download k3s releases.
        type: str
      k3s_channels_url:
        description: The URL of a mirror of k3s's release channels, for a cluster on hosts.
        type: str
      k3s_registries:
        description: The content of k3s's C(registries.yaml), as a mapping or as text.
        type: raw
      k3s_manifests:
        description:
          - Kubernetes manifests to deploy. Each key is a name, and each value is YAML text, an object or a list of
            objects. In containers, a value can also be the path of a file or a folder.
        type: dict
      k3s_token:
        description: The token of a cluster on hosts. A new cluster gets a random one by default. A new value rotates it.
        type: str
      k3s_api_endpoint:
        description:
          - A fixed address at which clients reach the Kubernetes API of a cluster on hosts, as C(HOST) or C(HOST:PORT).
        type: str
      k3s_user_kubectl:
        description:
          - Whether the user as whom Ansible logs in to a server gets an administrator's context in C(~/.kube/config)
            there. V(false) takes it away again.
        type: bool
        version_added: 0.3.0
      k3s_config:
        description:
          - Settings for k3s, with the names of its command-line flags as keys. They apply to all nodes, unless you put
            them under the key C(servers) or C(agents).
        type: dict
      k3s_k3d_config:
        description:
          - A k3d configuration file for a cluster in containers. Give the path of a file on the host, the file's text,
            or a mapping. The other variables take precedence over its settings.
        type: raw
        version_added: 0.2.0
      k3s_upgrade_batch:
        description: The number of workers that are upgraded at the same time, for a cluster in containers.
        type: int
        version_added: 0.2.0
      k3s_upgrade_snapshots:
        description: The folder for the snapshot that is taken before an upgrade, for a cluster in containers.
        type: path
        version_added: 0.2.0
      k3s_name:
        description:
          - The name of the cluster. It defaults to C(evenkeel_cluster), then to the name in O(k3s_k3d_config), and
            otherwise to V(evenkeel).
        type: str
      k3s_state:
        description:
          - The state that the cluster should be in. The default is V(started). V(present) is the same, but leaves a
            stopped cluster stopped.
          - On hosts, only V(started) is allowed.
        type: str
        choices: [started, present, stopped, restarted, absent]
      k3s_control_planes:
        description: The number of control planes, for a cluster in containers. A new cluster gets one by default.
        type: int
      k3s_workers:
        description: The number of workers, for a cluster in containers. A new cluster gets none by default.
        type: int
      k3s_servers:
        description:
          - Another name for O(k3s_control_planes), for a cluster in containers. If the value is a list or a mapping,
            the role ignores it.
        type: raw
        version_added: 0.3.0
      k3s_agents:
        description:
          - Another name for O(k3s_workers), for a cluster in containers. If the value is a list or a mapping, the role
            ignores it.
        type: raw
        version_added: 0.3.0
      k3s_version:
        description:
          - On hosts, this is a k3s release, such as V(v1.31.4+k3s1). In containers, it is the version that selects an
            official node image.
        type: str
      k3s_image:
        description: The container image of the nodes.
        type: str
      k3s_balancer_image:
        description: The HAProxy image for the load balancer in front of the node containers.
        type: str
      k3s_subnet:
        description: The IPv4 range of the cluster's container network. It cannot change after the cluster is created.
        type: str
      k3s_network:
        description: An existing network of the engine that the node containers join as well, such as one of Compose.
        type: str
        version_added: 0.3.0
      k3s_api_address:
        description:
          - The address on the engine's host where the Kubernetes API listens. It defaults to the loopback address, or
            to all addresses if the engine is on another machine. It cannot change after the cluster is created.
        type: str
      k3s_api_port:
        description:
          - The port on the engine's host where the Kubernetes API listens. It cannot change after the cluster is
            created.
        type: int
      k3s_tls_sans:
        description: Extra host names and IP addresses for the API server's certificate.
        type: list
        elements: str
      k3s_ports:
        description:
          - Ports of the node containers to publish, such as V(8080:80). See O(evenkeel.kube.cluster#module:ports) for
            all forms.
        type: list
        elements: raw
      k3s_mounts:
        description:
          - Host paths to mount into the node containers, such as V(/src:/dst:ro). See
            O(evenkeel.kube.cluster#module:mounts) for all forms.
        type: list
        elements: raw
      k3s_env:
        description: Environment variables for k3s's service on hosts, or for the node containers.
        type: dict
      k3s_kubeconfig:
        description: The path to write the kubeconfig to. It defaults to C(~/.kube/evenkeel/NAME.yaml).
        type: path
      k3s_merge_kubeconfig:
        description: Whether to merge the cluster into a kubeconfig that also holds other clusters.
        type: bool
      k3s_wait:
        description: Whether to wait until the nodes are ready, and pods can run and resolve names.
        type: bool
      k3s_preflight:
        description: Whether to check the hosts before anything is created.
        type: bool
      k3s_raise_limits:
        description: Whether inotify limits of the engine's host that are too low may be raised, for a cluster in containers.
        type: bool
        version_added: 0.3.0
      k3s_recover:
        description: Whether to rebuild etcd from one member if it has permanently lost a majority of its members.
        type: bool
      k3s_delete_local_data:
        description: Whether a node may be removed although it holds persistent data.
        type: bool
      k3s_ignore_disruption_budgets:
        description: Whether draining a node may delete pods that a PodDisruptionBudget protects.
        type: bool
      k3s_timeout:
        description:
          - The time limit in seconds. It applies to each step on hosts, and to the whole task in containers. The
            default is 600.
        type: int
      k3s_docker_host:
        description:
          - The URL of the Docker or Podman API. It defaults to E(DOCKER_HOST), then to the current Docker context, and
            then to the usual sockets.
        type: str
      k3s_tls:
        description: Whether to connect to the container engine with TLS.
        type: bool
      k3s_validate_certs:
        description: Whether to verify the container engine's TLS certificate.
        type: bool
      k3s_ca_path:
        description: The path of the CA certificate that signed the container engine's certificate.
        type: path
      k3s_client_cert:
        description: The path of the TLS client certificate for the container engine.
        type: path
      k3s_client_key:
        description: The path of the private key for O(k3s_client_cert).
        type: path
      evenkeel_ignore_problems:
        description: Problem codes that should not fail the run, as a list or as a comma-separated string.
        type: list
        elements: str
        version_added: 0.3.0
