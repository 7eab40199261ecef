---
argument_specs:
  main:
    short_description: Check and prepare hosts for Kubernetes
    description:
      - Checks every host and reports all problems before it changes anything. If the checks pass, it loads kernel
        modules, sets sysctls and opens the firewall. It does not install Kubernetes.
      - The role stores RV(evenkeel.kube.fleet#module:steps) and RV(evenkeel.kube.fleet#module:problems) in the variable
        C(preflight_result).
    author: The evenkeel.kube maintainers
    options:
      preflight_distribution:
        description:
          - The distribution that the host will run. Use V(kind) for any cluster in containers.
          - It defaults to C(evenkeel_distribution), and otherwise to V(kind).
        type: str
        choices: [k3s, microk8s, kind]
