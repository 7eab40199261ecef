---
argument_specs:
  main:
    short_description: Run the tasks that the roles kind and k3s share for clusters in containers (internal)
    description:
      - This role is internal. Use the role C(evenkeel.kube.kind) or C(evenkeel.kube.k3s).
    author: The evenkeel.kube maintainers
    options:
      container_cluster_of:
        description: The distribution. It is also the prefix of the variables that the role reads.
        type: str
        required: true
        choices: [kind, k3s]
      container_cluster_checked:
        description: The module options that M(evenkeel.kube.check_variables) has read from the variables.
        type: dict
        required: true
      container_cluster_options:
        description:
          - Values for C(api_address), C(tls_sans), C(env) and C(docker_host) that replace those from the variables.
        type: dict
