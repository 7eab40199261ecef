---
fleet_groups:
  control_plane: "{{ [evenkeel_control_plane_group] if evenkeel_control_plane_group is defined else ['control_planes', 'server'] }}"
  worker: "{{ [evenkeel_worker_group] if evenkeel_worker_group is defined else ['workers', 'agent'] }}"
