- name: Find the releases
  ansible.builtin.find:
    paths: "{{ autoops_root }}/releases"
    patterns: complete
    recurse: true
    depth: 2
  register: autoops_releases

- name: Uninstall with the newest release
  when: autoops_releases.matched > 0
  vars:
    autoops_release: "{{ (autoops_releases.files | sort(attribute='mtime') | last).path | dirname }}"
  block:
    - name: Check for the install manifest
      ansible.builtin.stat:
        path: "{{ autoops_receipt }}"
      register: autoops_manifest

    - name: Stop and remove the units
      ansible.builtin.command: "{{ autoops_program }} uninstall"
      changed_when: true
      when: autoops_manifest.stat.exists

    - name: Get the path of the metrics textfile
      ansible.builtin.command:
        argv:
          - "{{ autoops_release }}/bin/python"
          - -Ic
          - >-
            from pathlib import Path; from autoops import config;
            path = Path('{{ autoops_config_file }}');
            print(config.parse(path.read_bytes(), path).metrics.textfile or '')
      register: autoops_textfile
      check_mode: false
      changed_when: false
      failed_when: false # a broken configuration must not prevent the removal

    - name: Delete the metrics textfile, which would become stale
      ansible.builtin.file:
        path: "{{ autoops_textfile.stdout }}"
        state: absent
      when: autoops_textfile.stdout.endswith('.prom')

- name: Inspect the autoops link on the PATH
  ansible.builtin.stat:
    path: "{{ autoops_link }}"
  register: autoops_linked

- name: Delete the link, if this role created it
  ansible.builtin.file:
    path: "{{ autoops_link }}"
    state: absent
  when: (autoops_linked.stat.lnk_target | default('')).startswith(autoops_root ~ '/')

- name: Delete the program
  ansible.builtin.file:
    path: "{{ autoops_root }}"
    state: absent
