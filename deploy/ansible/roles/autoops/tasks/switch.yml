- name: Preview the installation
  ansible.builtin.command:
    argv: "{{ [autoops_program, 'install', '--dry-run', '--json'] + autoops_options }}"
  register: autoops_planned
  check_mode: false
  changed_when: false

- name: Get the checksums of the installed units
  ansible.builtin.stat:
    path: "{{ item.key }}"
  loop: "{{ (autoops_planned.stdout | from_json).definitions | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  register: autoops_units

- name: Read the manifest of the last installation
  ansible.builtin.slurp:
    src: "{{ autoops_receipt }}"
  register: autoops_manifest
  failed_when: false

- name: Check whether the installed jobs are running
  ansible.builtin.command: "{{ autoops_program }} doctor --json"
  register: autoops_doctor
  check_mode: false
  changed_when: false
  failed_when: "'\"probes\"' not in autoops_doctor.stdout"

# Where `install` copies the program, the units are the same for every release.
- name: Check whether this release has been installed
  ansible.builtin.stat:
    path: "{{ autoops_release }}/installed"
  register: autoops_marker

- name: Install and start the units
  ansible.builtin.command:
    argv: "{{ [autoops_program, 'install'] + autoops_options }}"
  changed_when: true
  vars:
    present: "{{ autoops_units.results | map(attribute='stat.checksum', default='') | list }}"
    planned: "{{ autoops_units.results | map(attribute='item.value') | map('checksum') | list }}"
    manifest: "{{ autoops_manifest.content | default('{}' | b64encode) | b64decode | from_json }}"
    diagnostics: "{{ (autoops_doctor.stdout | from_json).probes.scheduling }}"
  when: >-
    not autoops_marker.stat.exists
    or present != planned
    or manifest.jobs | default({}) != (autoops_planned.stdout | from_json).jobs
    or 'CRITICAL' in diagnostics | map(attribute='severity')

- name: Record that this release has been installed
  ansible.builtin.copy:
    content: ""
    dest: "{{ autoops_release }}/installed"
    mode: "0644"

- name: Give the dashboard the fleet's token
  ansible.builtin.copy:
    content: "{{ autoops_web_token }}"
    dest: /var/lib/autoops/state/web-token
    group: autoops
    mode: "0640"
  diff: false
  register: autoops_token
  when: autoops_web | bool and autoops_web_token | length > 0

- name: Restart the dashboard with the new token
  ansible.builtin.systemd:
    name: autoops-web.service
    state: restarted
  when: autoops_token is changed

- name: Link autoops into the PATH
  ansible.builtin.file:
    path: "{{ autoops_link }}"
    src: "{{ autoops_program }}"
    state: link
    follow: false

- name: Find earlier releases
  ansible.builtin.find:
    paths: "{{ autoops_root }}/releases"
    file_type: directory
    excludes: "{{ autoops_release | basename }}"
  register: autoops_earlier

- name: Delete the earlier releases
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ autoops_earlier.files | map(attribute='path') | list }}"
