---
- name: Bring a cluster up
  hosts: "{{ evenkeel_hosts | default('localhost') }}"
  gather_facts: false
  pre_tasks:
    - name: Choose the interpreter
      ansible.builtin.import_tasks: tasks/interpreter.yml
  roles:
    - role: evenkeel.kube.kind
  post_tasks:
    - name: Show how to reach the cluster
      ansible.builtin.debug:
        msg:
          - "API: {{ kind_result.cluster.api_url }}"
          - export KUBECONFIG={{ kind_result.cluster.kubeconfig | quote }}
      # In check mode, a cluster that is only planned has neither.
      when:
        - kind_result.cluster.state != 'absent'
        - kind_result.cluster.api_url | default(none) is truthy
        - kind_result.cluster.kubeconfig | default(none) is truthy
