# ansible-playbook -i INVENTORY drill.yml -e '{"autoops_faults": ["kill_service"]}'
- name: Drill one host at a time, and stop at the first failure
  hosts: all
  become: true
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  tasks:
    - name: Run the drills
      ansible.builtin.command:
        argv: >-
          {{ autoops_command | default(['/usr/local/bin/autoops'])
             + ['drill', '--json', '--scope', autoops_scope | default('canary'), '--']
             + faults }}
      vars:
        requested: "{{ autoops_faults | default([]) }}"
        faults: "{{ requested.replace(',', ' ').split() if requested is string else requested }}"
      register: autoops_drill
      changed_when: false # a drill reverts its own changes
      failed_when: not autoops_drill.stdout.startswith('[')

    - name: Require each drill to pass or be skipped
      ansible.builtin.assert:
        that: item.outcome in ['passed', 'skipped'] and item.clean
        fail_msg: "{{ item.reason }}"
        quiet: true
      loop: "{{ autoops_drill.stdout | from_json }}"
      loop_control:
        label: "{{ item.fault }}: {{ item.outcome }}"
      when: not ansible_check_mode
