---
argument_specs:
  main:
    short_description: What the roles kind and k3s share
    description: Internal. Use the role C(evenkeel.kube.kind) or C(evenkeel.kube.k3s).
    author: The evenkeel.kube maintainers
    options:
      container_cluster_of:
        description: The distribution, which is also the prefix of the variables to read.
        type: str
        required: true
        choices: [kind, k3s]
      container_cluster_checked:
        description: The options that M(evenkeel.kube.check_variables) has read from the variables.
        type: dict
        required: true
      container_cluster_options:
        description: Values of C(api_address), C(tls_sans), C(env) and C(docker_host) that replace the variables'.
        type: dict
