"""The actions that install, uninstall and configure autoops."""
