---
# Checks every node and compares them. It leaves nothing on the nodes. docs/cluster.md lists the variables.
- name: Preflight the cluster
  hosts: "{{ gpuenv_hosts | default('all') }}"
  gather_facts: false
  check_mode: false
  vars:
    output: "{{ gpuenv_output | default('gpuenv-preflight') | expanduser | realpath }}"
    fleet:
      - "{{ gpuenv_controller_binary | default(gpuenv_binary) | expanduser | realpath }}"
      - fleet
      - "{{ output }}/reports.jsonl"
      # This run has just made every report, whatever a node's clock or the file's time says.
      - --max-age=none
  tasks:
    - name: Check the node
      block:
        - name: Borrow gpuenv
          ansible.builtin.import_role:
            name: gpuenv.cluster.gpuenv
            tasks_from: borrow

        - name: Inspect the node
          gpuenv.cluster.preflight:
            executable: "{{ gpuenv_executable }}"
            require: "{{ gpuenv_require | default([]) }}"
            ignore: "{{ gpuenv_ignore | default([]) }}"
            strict: "{{ gpuenv_strict | default(false) }}"
            target: "{{ gpuenv_target | default(omit) }}"
          register: gpuenv_doctor

        - name: Move real data
          gpuenv.cluster.verify:
            executable: "{{ gpuenv_executable }}"
            # Compiled probes are kept in the store, so this one goes with the temporary directory.
            store: "{{ gpuenv_borrowed.path }}/store"
            probes: "{{ gpuenv_probes }}"
            require: "{{ gpuenv_require | default([]) }}"
            ignore: "{{ gpuenv_ignore | default([]) }}"
            strict: "{{ gpuenv_strict | default(false) }}"
          register: gpuenv_verify
          when: gpuenv_probes | default([]) | length > 0

      # Unlike a later play, this also runs under --limit and when every node has failed.
      always:
        - name: Give gpuenv back
          ansible.builtin.import_role:
            name: gpuenv.cluster.gpuenv
            tasks_from: give_back

        - name: Compare the nodes on the controller
          delegate_to: localhost
          run_once: true # noqa: run-once[task]
          diff: false
          vars:
            ansible_become: false
          block:
            - name: Make the output directory
              ansible.builtin.file:
                path: "{{ output }}"
                state: directory
                mode: u+rwx
              changed_when: false

            - name: Gather the reports
              ansible.builtin.template:
                src: reports.jsonl.j2
                dest: "{{ output }}/reports.jsonl"
                mode: "0644"
              changed_when: false

            - name: Merge the reports
              ansible.builtin.command:
                argv: "{{ fleet + item + (['--baseline', gpuenv_baseline] if gpuenv_baseline is defined else []) }}"
                expand_argument_vars: false
              loop:
                - [--format, text]
                - [--format, html, --output, "{{ output }}/fleet.html"]
              register: gpuenv_fleet
              changed_when: false
              # 1 means that a node failed, which its own task has said.
              failed_when: gpuenv_fleet.rc not in [0, 1]

            - name: Fleet summary
              ansible.builtin.debug:
                msg: "{{ gpuenv_fleet.results[0].stdout_lines + ['The page is ' ~ output ~ '/fleet.html'] }}"
