---
argument_specs:
  main:
    short_description: Check and prepare hosts for Kubernetes
    description:
      - Reports all problems of all hosts before any change. Then sets kernel modules and sysctls, and opens the firewall.
      - Keeps its result in C(preflight_result).
    author: The evenkeel.kube maintainers
    options:
      preflight_distribution:
        description:
          - What the host will run; C(kind) stands for any cluster in containers.
          - Defaults to C(evenkeel_distribution), else C(kind).
        type: str
        choices: [k3s, microk8s, kind]
