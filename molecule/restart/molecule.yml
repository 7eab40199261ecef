---
scenario:
  test_sequence:
    - destroy
    - syntax
    - converge
    - idempotence
    - side_effect
    - verify
    - destroy
