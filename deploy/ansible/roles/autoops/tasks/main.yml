- name: Remove autoops
  ansible.builtin.include_tasks: remove.yml
  when: autoops_state == 'absent'

- name: Install autoops
  when: autoops_state == 'present'
  block:
    - name: Reject a package name
      ansible.builtin.assert:
        that: autoops_from_wheel or autoops_source.startswith(('/', 'git+'))
        fail_msg: >-
          Set autoops_source to a wheel, the full path of a clone, or a git+ URL.
          The name autoops on PyPI is an unrelated package.
        quiet: true

    - name: Reject an empty wheelhouse
      ansible.builtin.assert:
        that: autoops_wheels | length > 0
        fail_msg: "There is no wheel in {{ autoops_wheelhouse }} on the controller; give its full path."
        quiet: true
      when: autoops_wheelhouse | length > 0

    - name: Reject an invalid dashboard token
      ansible.builtin.assert:
        that: autoops_web_token | trim is match('([!-~]{16,512})?$')
        fail_msg: autoops_web_token must be 16 to 512 ASCII characters without spaces.
        quiet: true

    - name: Build a release next to the running release
      ansible.builtin.import_tasks: build.yml

    # In check mode a new release was not built, so its commands cannot run.
    - name: Configure the release
      ansible.builtin.include_tasks: configure.yml
      when: autoops_config | length > 0 and not (ansible_check_mode and autoops_built is changed)

    - name: Switch to the release
      ansible.builtin.include_tasks: switch.yml
      when: not (ansible_check_mode and autoops_built is changed)
