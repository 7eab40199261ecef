---
scenario:
  test_sequence:
    - destroy
    - syntax
    - converge
    - idempotence
    - verify
    - destroy
