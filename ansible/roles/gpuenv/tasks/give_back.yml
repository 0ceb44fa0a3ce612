---
- name: Remove the temporary directory
  ansible.builtin.file:
    path: "{{ gpuenv_borrowed.path }}"
    state: absent
  when: gpuenv_borrowed.path is defined
  changed_when: false
  check_mode: false
  diff: false
