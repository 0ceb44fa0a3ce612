---
- name: Make a temporary directory
  ansible.builtin.tempfile:
    state: directory
    prefix: gpuenv.
    path: "{{ gpuenv_tmp | default(omit) }}"
  register: gpuenv_borrowed
  changed_when: false
  check_mode: false

- name: Copy gpuenv into it
  ansible.builtin.copy:
    src: "{{ gpuenv_binary | expanduser | realpath }}"
    dest: "{{ gpuenv_borrowed.path }}/gpuenv"
    mode: "0700"
  changed_when: false
  check_mode: false
  diff: false

- name: Note where the copy is
  ansible.builtin.set_fact:
    gpuenv_executable: "{{ gpuenv_borrowed.path }}/gpuenv"
