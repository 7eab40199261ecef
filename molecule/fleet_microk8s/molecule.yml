---
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/../shared/fleet/inventory.yml
  playbooks:
    create: ../shared/fleet/create.yml
    converge: ../shared/fleet/converge.yml
    side_effect: ../shared/fleet/side_effect.yml
    verify: ../shared/fleet/verify.yml
    destroy: ../shared/fleet/destroy.yml
scenario:
  test_sequence:
    - destroy
    - create
    - converge
    - idempotence
    - side_effect
    - verify
    - destroy
