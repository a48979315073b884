"""Recognizes the operating system's own services, jobs and listeners by their names."""

from fnmatch import fnmatchcase

_PATTERNS = """
    autoops autoops-* systemd-* dbus* *getty* user@* polkit* udisks2 accounts-daemon acpid atd
    auditd irqbalance lvm2-* mdadm* mdcheck* mdmonitor* multipathd iscsid rngd haveged rsyslog
    syslog-ng smartmontools smartd tuned thermald uuidd gssproxy sssd* nscd lxcfs containerd
    chrony chronyd ntp ntpd ntpsec networking network networkmanager* networkd-dispatcher
    modemmanager wpa_supplicant dhclient dhcpcd avahi-daemon rpcbind rpc-statd firewalld
    qemu-guest-agent open-vm-tools vgauth cloud-init* amazon-ssm-agent snap.amazon-ssm-agent.*
    google-guest-agent google-os* walinuxagent waagent snapd* unattended-upgrades packagekit
    apt-* apport* aptitude dpkg dpkg-* dnf-makecache debsums e2scrub* fstrim fwupd* logrotate
    man-db *locate *locate-updatedb motd-news ua-timer update-notifier* popularity-contest
    sysstat* anacron 0anacron 0hourly raid-check unbound-anchor bsdmainutils passwd exim4-base
    phpsessionclean php apache2 spooler microsoftedgeupdate* googleupdate* onedrive*
    user_feed_synchronization* createexplorershellunelevatedtask
""".split()  # noqa: SIM905
_JOB_ONLY_PATTERNS = ("php", "apache2")


def is_system_name(name: str, *, is_job: bool = False) -> bool:
    return any(
        fnmatchcase(name.casefold(), pattern)
        for pattern in _PATTERNS
        if is_job or pattern not in _JOB_ONLY_PATTERNS
    )
