- name: Create a temporary home to validate the configuration
  ansible.builtin.file:
    path: "{{ autoops_root }}/candidate"
    state: directory
    mode: "0700"

- name: Write the candidate configuration
  ansible.builtin.template:
    src: autoops.toml.j2
    dest: "{{ autoops_root }}/candidate/autoops.toml"
    mode: "0600"
  diff: false # its URLs contain passwords

- name: Validate the candidate configuration
  ansible.builtin.command: "{{ autoops_program }} --home {{ autoops_root }}/candidate doctor --json"
  register: autoops_validation
  changed_when: false
  failed_when: "'\"probes\"' not in autoops_validation.stdout"

- name: Reject an invalid configuration
  ansible.builtin.assert:
    that: errors | length == 0
    fail_msg: "{{ errors | map(attribute='summary') | join('; ') }}"
    quiet: true
  vars:
    errors: >-
      {{ (autoops_validation.stdout | from_json).probes.configuration
         | selectattr('severity', 'in', ['CRITICAL', 'UNKNOWN']) | list }}
  when: not ansible_check_mode

- name: Compare the candidate with the current configuration
  ansible.builtin.stat:
    path: "{{ item }}"
  loop: ["{{ autoops_root }}/candidate/autoops.toml", "{{ autoops_config_file }}"]
  register: autoops_compared

# A [[watch]] on this file would report the edit before `accept` runs, so the files check is
# paused until then. Only this file is accepted: any other change is reported afterwards.
- name: Replace the configuration
  vars:
    candidate: "{{ autoops_compared.results[0].stat }}"
    current: "{{ autoops_compared.results[1].stat }}"
  when: not (current.exists and candidate.exists and current.checksum == candidate.checksum and current.mode == '0600')
  block:
    - name: Check whether an operator has paused the files check
      ansible.builtin.command: "{{ autoops_program }} status --json"
      register: autoops_status
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Pause the files check
      ansible.builtin.command: "{{ autoops_program }} pause files --for 5m"
      register: autoops_paused
      changed_when: autoops_paused.rc == 0
      failed_when: false # this fails if the current file is invalid, which is already reported
      when: >-
        'files' not in
        (autoops_status.stdout | from_json).pauses | default([]) | map(attribute='subject')

    - name: Create the configuration directory
      ansible.builtin.file:
        path: "{{ autoops_config_file | dirname }}"
        state: directory
        mode: go-w

    - name: Write the configuration
      ansible.builtin.template:
        src: autoops.toml.j2
        dest: "{{ autoops_config_file }}"
        mode: "0600"
      diff: false

    - name: Accept the new configuration file
      ansible.builtin.command: "{{ autoops_program }} accept {{ autoops_config_file }}"
      changed_when: true
  always:
    - name: Resume the files check
      ansible.builtin.command: "{{ autoops_program }} resume files"
      changed_when: true
      when: autoops_paused is defined and autoops_paused is changed
