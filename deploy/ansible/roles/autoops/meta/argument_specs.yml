argument_specs:
  main:
    short_description: Install, configure or remove autoops on a Linux host with systemd
    options:
      autoops_state:
        description: Removal leaves the configuration, the history and the backups.
        choices: [present, absent]
        default: present
      autoops_source:
        description: >-
          A wheel on the controller, the full path of a clone on the host, or a git+ URL.
        type: str
      autoops_wheelhouse:
        description: A directory of wheels on the controller. With it, the host uses no package index.
        type: str
      autoops_config:
        description: The text of autoops.toml. If it is empty, the host's own file is not changed.
        type: str
      autoops_web:
        description: Also serve the dashboard and /metrics.
        type: bool
        default: false
      autoops_web_token:
        description: One token for all hosts, as a scrape job needs. By default each generates one.
        type: str
        no_log: true
      autoops_cycles:
        description: One timer for each cycle, and no daemon.
        type: bool
        default: false
      autoops_claude:
        description: Install the claude extra.
        type: bool
        default: false
      autoops_python:
        description: The host's Python, 3.15 or later, with venv and ensurepip.
        type: str
        default: python3.15
