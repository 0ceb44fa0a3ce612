---
# Installs a lock file a batch at a time, and stops at the first batch with a failure. docs/cluster.md lists the variables.
- name: Roll a lock file out
  hosts: "{{ gpuenv_hosts | default('all') }}"
  gather_facts: false
  serial: "{{ gpuenv_batch | default([1, '25%']) }}"
  max_fail_percentage: 0
  tasks:
    - name: Install gpuenv
      ansible.builtin.import_role:
        name: gpuenv.cluster.gpuenv

    - name: Install the stack
      block:
        # Check mode has not copied the binary, and only the binary can tell what would change.
        - name: Borrow gpuenv
          ansible.builtin.include_role:
            name: gpuenv.cluster.gpuenv
            tasks_from: borrow
          when: ansible_check_mode

        - name: Install the lock file, and verify it before it replaces anything
          gpuenv.cluster.install:
            executable: "{{ gpuenv_executable }}"
            store: "{{ gpuenv_store | default(omit) }}"
            name: "{{ gpuenv_name | default(omit) }}"
            lock: "{{ lookup('ansible.builtin.file', gpuenv_lock | default('gpuenv.lock') | expanduser | realpath) }}"
            mirror: "{{ gpuenv_mirror | default(omit) }}"
            offline: "{{ gpuenv_offline | default(false) }}"
            probes: "{{ gpuenv_probes | default([]) or every_probe }}"
            require: "{{ gpuenv_require | default([]) }}"
            ignore: "{{ gpuenv_ignore | default([]) }}"
            strict: "{{ gpuenv_strict | default(false) }}"
            force: "{{ gpuenv_force | default(false) }}"
          vars:
            every_probe: [gpu, bandwidth, compile, rdma, gpudirect, mpi, nccl, nvshmem]
          register: gpuenv_install

        - name: Switch to the environment
          gpuenv.cluster.use:
            executable: "{{ gpuenv_executable }}"
            store: "{{ gpuenv_store | default(omit) }}"
            name: "{{ gpuenv_install.name }}"
          # In check mode an environment that would be new is not there to switch to.
          when: not (ansible_check_mode and gpuenv_install is changed)

      always:
        - name: Give gpuenv back
          ansible.builtin.import_role:
            name: gpuenv.cluster.gpuenv
            tasks_from: give_back
