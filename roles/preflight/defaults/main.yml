---
preflight_distribution: "{{ evenkeel_distribution | default('kind') }}"
