---
# These two run whatever the tags, since Ansible would otherwise skip the playbook and report success.
- name: Check the variables  # noqa: run-once[task]
  evenkeel.kube.check_variables:
    scope: fleet
    name: "{{ _evenkeel_playbook }}"
  register: _evenkeel_found
  run_once: true
  tags: always

- name: Leave the tags to the other plays
  ansible.builtin.meta: end_play
  when: _evenkeel_found.parts == []
  tags: always

- name: Check the tags
  ansible.builtin.import_tasks: tags.yml
