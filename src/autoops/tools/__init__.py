"""One package for each feature, with its check, actions and playbook."""
