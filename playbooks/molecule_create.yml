---
- name: Create the scenario's cluster
  hosts: localhost
  gather_facts: false
  vars_files:
    - vars/molecule.yml
  tasks:
    - name: Check the surroundings
      ansible.builtin.import_tasks: tasks/molecule.yml

    - name: Check that the cluster can run in containers
      ansible.builtin.fail:
        msg: >-
          molecule_create builds clusters in containers, and
          {{ 'MicroK8s runs only on hosts' if _evenkeel_distribution == 'microk8s' else 'k3s_runtime asks for hosts' }}.
          Have create.yml make the machines, and import evenkeel.kube.site in prepare.yml.
      when: _evenkeel_distribution == 'microk8s' or (_evenkeel_distribution == 'k3s' and k3s_runtime | default('') == 'host')

    - name: Check the distribution
      ansible.builtin.fail:
        msg: The distribution is '{{ _evenkeel_distribution }}', and a cluster in containers is either kind or k3s.
      when: _evenkeel_distribution not in ['', 'kind', 'k3s']

    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: molecule
        name: "{{ _evenkeel_role }}"
      register: _evenkeel_checked

    - name: Check that the options are a mapping
      ansible.builtin.fail:
        msg: evenkeel_cluster_options must be a mapping of the options of evenkeel.kube.cluster.
      when: _evenkeel_given is not mapping

    - name: Check that the settings leave the playbook its own
      ansible.builtin.fail:
        msg: >-
          molecule_create starts a cluster with a private kubeconfig, so neither evenkeel_cluster_options nor a role's
          variables may set {{ _evenkeel_taken | join(', ') }}.
          Name the cluster with evenkeel_cluster, and choose its distribution with evenkeel_distribution.
      vars:
        _evenkeel_taken: "{{ _evenkeel_options | select('in', _evenkeel_own_names) }}"
      when: _evenkeel_taken is truthy

    - name: Check that the engine answers
      evenkeel.kube.cluster_info:
        cluster: "{{ _evenkeel_name }}"
      module_defaults:
        evenkeel.kube.cluster_info: "{{ _evenkeel_engine }}"
      register: _evenkeel_before

    # Now, so that molecule_destroy finds a cluster that is only half made.
    - name: Note the cluster's name
      ansible.builtin.import_tasks: tasks/molecule_inventory.yml

    - name: Boot the cluster from the archive
      evenkeel.kube.snapshot:
        cluster: "{{ _evenkeel_name }}"
        path: "{{ _evenkeel_saved }}"
        state: restored
        kubeconfig: "{{ _evenkeel_kubeconfig }}"
        volumes: "{{ evenkeel_snapshot_volumes | default(omit) }}"
        images: "{{ evenkeel_snapshot_images | default(omit) }}"
      module_defaults:
        evenkeel.kube.snapshot: "{{ _evenkeel_restore_options }}"
      # A cluster that exists keeps its data, unless it is from a restore that was cut short.
      when:
        - _evenkeel_saved is truthy
        - _evenkeel_before.cluster.state == 'absent' or 'restore_unfinished' in _evenkeel_before.problems | map(attribute='code')

    - name: Build the cluster
      evenkeel.kube.cluster:
        name: "{{ _evenkeel_name }}"
        distribution: "{{ _evenkeel_distribution or omit }}"
        kubeconfig: "{{ _evenkeel_kubeconfig }}"
        merge_kubeconfig: false
        # Settings for k3s must not stand in the way of switching to kind.
        k3s_config: "{{ _evenkeel_options.k3s_config | default(omit) if _evenkeel_may_be_k3s else omit }}"
      module_defaults:
        evenkeel.kube.cluster: "{{ _evenkeel_options }}"
      vars:
        _evenkeel_may_be_k3s: "{{ _evenkeel_distribution == 'k3s' or (_evenkeel_distribution is falsy and 'config' in _evenkeel_options) }}"
      register: _evenkeel_built

    # Only now: after a failure, the next attempt may choose another.
    - name: Note its distribution
      ansible.builtin.import_tasks: tasks/molecule_inventory.yml
      vars:
        _evenkeel_also:
          evenkeel_distribution: "{{ _evenkeel_built.cluster.distribution }}"

    - name: Show how to reach the cluster
      ansible.builtin.debug:
        msg: export KUBECONFIG={{ _evenkeel_kubeconfig | quote }}
