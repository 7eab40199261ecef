---
argument_specs:
  main:
    short_description: What the roles k3s, microk8s and preflight share on hosts
    description: Internal. Use the role C(evenkeel.kube.k3s), C(evenkeel.kube.microk8s) or C(evenkeel.kube.preflight).
    author: The evenkeel.kube maintainers
    options:
      fleet_of:
        description: The distribution, or C(engine) for hosts that only run a container engine.
        type: str
        required: true
        choices: [k3s, microk8s, engine]
      fleet_options:
        description: The distribution's variables, without their prefix.
        type: dict
        required: true
