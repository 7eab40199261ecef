---
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${EVENKEEL_INCUS_INVENTORY:-inventory/hosts.yml}
  playbooks:
    create: ../../examples/incus/launch.yml
    destroy: ../../examples/incus/delete.yml
scenario:
  test_sequence:
    - destroy
    - create
    - converge
    - idempotence
    - verify
    - destroy
