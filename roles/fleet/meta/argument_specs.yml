---
argument_specs:
  main:
    short_description: Run the tasks that the roles k3s, microk8s and preflight share on hosts (internal)
    description:
      - This role is internal. Use the role C(evenkeel.kube.k3s), C(evenkeel.kube.microk8s) or
        C(evenkeel.kube.preflight).
    author: The evenkeel.kube maintainers
    options:
      fleet_of:
        description: The distribution, or V(engine) for hosts that only run a container engine.
        type: str
        required: true
        choices: [k3s, microk8s, engine]
      fleet_options:
        description: The variables of the distribution's role, without their prefix.
        type: dict
        required: true
