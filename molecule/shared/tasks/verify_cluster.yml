---
# Takes expected_control_planes and expected_workers, and registers observed.
- name: Observe the cluster
  evenkeel.kube.cluster_info:
    cluster: "{{ evenkeel_cluster }}"
  register: observed

- name: Check that the cluster is whole and healthy
  ansible.builtin.assert:
    that:
      - observed.cluster.state == 'started'
      - observed.cluster.healthy
      - nodes | selectattr('role', 'eq', 'control_plane') | length == expected_control_planes
      - nodes | selectattr('role', 'eq', 'worker') | length == expected_workers
      - nodes | rejectattr('ready') | length == 0
      - observed.cluster.datastore.quorum
      - members | length == expected_control_planes
      - members | rejectattr('learner') | selectattr('healthy') | length == expected_control_planes
    fail_msg: "{{ observed | to_json }}"
  vars:
    nodes: "{{ observed.cluster.nodes }}"
    members: "{{ observed.cluster.datastore.members }}"

- name: Ask Kubernetes itself which Nodes are Ready
  ansible.builtin.command: "{{ scenario_kubectl }} wait nodes --all --for condition=Ready --timeout 0 --output name"
  register: ready_nodes
  changed_when: false

- name: Check that Kubernetes has the same Nodes
  ansible.builtin.assert:
    that: ready_nodes.stdout_lines | map('basename') | sort == observed.cluster.nodes | map(attribute='name') | sort

- name: Read the address of the API's Service
  ansible.builtin.command: "{{ scenario_kubectl }} get service kubernetes --output jsonpath={.spec.clusterIP}"
  register: api_service
  changed_when: false

- name: Check that the Service resolves
  ansible.builtin.import_tasks: verify_lookup.yml
  vars:
    lookup_name: kubernetes.default.svc.cluster.local
    lookup_address: "{{ api_service.stdout }}"
