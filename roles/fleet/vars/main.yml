---
# k3s_cluster, server_group and agent_group are k3s-ansible's names.
fleet_groups:
  control_plane: >-
    {{ [evenkeel_control_plane_group] if evenkeel_control_plane_group is defined
       else [server_group] if server_group is defined and 'k3s_cluster' in group_names else ['control_planes', 'server'] }}
  worker: >-
    {{ [evenkeel_worker_group] if evenkeel_worker_group is defined
       else [agent_group] if agent_group is defined and 'k3s_cluster' in group_names else ['workers', 'agent'] }}
