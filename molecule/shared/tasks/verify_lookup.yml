---
# Takes lookup_name and lookup_address. The pod asks once: a cluster reported as ready must need no second try.
- name: Resolve a name from a pod
  block:
    # Not `kubectl run --attach`, which can miss the output of so short a command.
    - name: Start a pod that looks up {{ lookup_name }}
      ansible.builtin.command: >-
        {{ scenario_kubectl }} run lookup --restart Never
        --image {{ scenario_pod_image | quote }} --image-pull-policy IfNotPresent
        --command -- busybox nslookup -type=a {{ lookup_name | quote }}
      changed_when: true

    - name: Wait for the pod to end
      ansible.builtin.command: "{{ scenario_kubectl }} get pod lookup --output jsonpath={.status.phase}"
      register: lookup_phase
      until: lookup_phase.stdout in ['Succeeded', 'Failed']
      retries: 90
      delay: 2
      changed_when: false

    - name: Read the answer
      ansible.builtin.command: "{{ scenario_kubectl }} logs lookup"
      register: lookup_answer
      changed_when: false

    - name: Check the answer
      ansible.builtin.assert:
        that: lookup_address in lookup_answer.stdout.split()
        fail_msg: "Expected {{ lookup_address }} for {{ lookup_name }}, got: {{ lookup_answer.stdout }}"
  always:
    - name: Remove the pod
      ansible.builtin.command: "{{ scenario_kubectl }} delete pod lookup --ignore-not-found --timeout 60s"
      register: lookup_removed
      changed_when: lookup_removed.stdout != ''
