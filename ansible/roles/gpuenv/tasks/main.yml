---
- name: Look for the binary's directory
  ansible.builtin.stat:
    path: "{{ gpuenv_path | dirname }}"
  register: gpuenv_directory

# A directory that exists keeps its mode.
- name: Make the binary's directory
  ansible.builtin.file:
    path: "{{ gpuenv_path | dirname }}"
    state: directory
    mode: "0755"
  when: not gpuenv_directory.stat.exists

- name: Copy gpuenv
  ansible.builtin.copy:
    src: "{{ gpuenv_binary | expanduser | realpath }}"
    dest: "{{ gpuenv_path }}"
    mode: "0755"
  diff: false

- name: Note where gpuenv is
  ansible.builtin.set_fact:
    gpuenv_executable: "{{ gpuenv_path }}"
