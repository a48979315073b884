# A release directory is named after the hash of its inputs, and is never modified. A second run
# therefore reuses it, and a failed build does not affect the running release.
- name: Get the Python version
  ansible.builtin.command:
    argv:
      - "{{ autoops_python }}"
      - -Ic
      - import ensurepip, sys; assert sys.version_info >= (3, 15); print(sys.version_info[:2])
  register: autoops_python_version
  check_mode: false
  changed_when: false
  failed_when: false

- name: Require a Python that can create a virtual environment
  ansible.builtin.assert:
    that: autoops_python_version.rc == 0
    fail_msg: >-
      {{ autoops_python }} must be Python 3.15 or later, with ensurepip. Install one on the host,
      for example with uv or conda, and set autoops_python to its path.
    quiet: true

- name: Create the directories
  ansible.builtin.file:
    path: "{{ autoops_root }}/{{ item }}"
    state: directory
    mode: "0755"
  loop: ["", releases, wheel, wheelhouse]

- name: List the host's wheelhouse
  ansible.builtin.find:
    paths: "{{ autoops_root }}/wheelhouse"
  register: autoops_host_wheels

# Wheels are compared by file name, which saves one round trip for each wheel on every run.
- name: Synchronize the wheelhouse with the controller's
  vars:
    host_wheels: "{{ autoops_host_wheels.files | map(attribute='path') | map('basename') | list }}"
  block:
    - name: Delete the wheels that the controller does not have
      ansible.builtin.file:
        path: "{{ autoops_root }}/wheelhouse/{{ item }}"
        state: absent
      loop: "{{ host_wheels | difference(autoops_wheels) }}"

    - name: Copy the missing wheels
      ansible.builtin.copy:
        src: "{{ autoops_wheelhouse }}/{{ item }}"
        dest: "{{ autoops_root }}/wheelhouse/"
        mode: "0644"
      loop: "{{ autoops_wheels | difference(host_wheels) }}"

- name: Copy the wheel
  ansible.builtin.copy:
    src: "{{ autoops_source }}"
    dest: "{{ autoops_root }}/wheel/"
    mode: "0644"
  when: autoops_from_wheel

# The same source always gives the same bytes, so the wheel's checksum detects a source change.
- name: Build a wheel from the clone or the git URL
  ansible.builtin.shell: |
    set -e
    test -x builder/bin/pip && builder/bin/pip --version ||
      {{ autoops_python | quote }} -I -m venv --clear builder
    rm -f wheel/*.whl
    builder/bin/pip wheel {{ autoops_pip_options }} --no-deps -w wheel {{ autoops_source | quote }}
  args:
    chdir: "{{ autoops_root }}"
  changed_when: false
  when: not autoops_from_wheel

- name: Get the wheel's checksum
  ansible.builtin.find:
    paths: "{{ autoops_root }}/wheel"
    patterns: "{{ autoops_source | basename if autoops_from_wheel else 'autoops_host-*.whl' }}"
    get_checksum: true
  register: autoops_wheel
  failed_when: >-
    not ansible_check_mode
    and autoops_wheel.files | selectattr('path', 'search', '/autoops_host-') | list | length != 1

- name: Name the release
  ansible.builtin.set_fact:
    autoops_release: "{{ autoops_root }}/releases/{{ (parts | to_json | hash('sha256'))[:12] }}"
  vars:
    parts:
      - "{{ autoops_wheel.files | map(attribute='checksum') | list }}"
      - "{{ autoops_extras }}"
      - "{{ autoops_python }} {{ autoops_python_version.stdout }}"
      - "{{ autoops_wheels }}"

- name: Build the release
  ansible.builtin.shell: |
    set -e
    umask 022
    {{ autoops_python | quote }} -I -m venv --clear {{ autoops_release }}
    {{ autoops_release }}/bin/pip install {{ autoops_pip_options }} {{ requirement | quote }}
    sync -f {{ autoops_release }}
    touch {{ autoops_release }}/complete
  args:
    creates: "{{ autoops_release }}/complete"
  vars:
    requirement: >-
      {{ autoops_wheel.files | map(attribute='path') | join
         ~ ('[' ~ autoops_extras | join(',') ~ ']' if autoops_extras else '') }}
  register: autoops_built
