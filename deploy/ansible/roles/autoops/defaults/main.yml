# meta/argument_specs.yml describes these.
autoops_state: present
autoops_source: ""
autoops_wheelhouse: ""
autoops_config: ""
autoops_web: false
autoops_web_token: ""
autoops_cycles: false
autoops_claude: false
autoops_python: python3.15
