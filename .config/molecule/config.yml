---
# Shared by the scenarios in molecule/. They test whichever evenkeel.kube is on ANSIBLE_COLLECTIONS_PATH;
# `tests/tools/run molecule test -s NAME` makes that this checkout.
prerun: false
dependency:
  name: galaxy
  enabled: false
ansible:
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/../shared/inventory
  playbooks:
    destroy: ../shared/destroy.yml
