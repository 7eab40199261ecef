---
- name: Check that the tags let the playbook run  # noqa: run-once[task]
  ansible.builtin.fail:
    msg: This playbook cannot run with --skip-tags always or tagged. Nothing was changed.
  when: "'always' in ansible_skip_tags or 'tagged' in ansible_skip_tags"
  run_once: true
