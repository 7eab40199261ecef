#!/bin/sh
# Usage: prepare.sh PUBLIC_KEY
# Lets Ansible log in to a Debian or Ubuntu container as root. Prints nothing if there was nothing to do.
set -eu

if ! { command -v sshd && command -v python3 && command -v sudo; } >/dev/null; then
    apt-get update </dev/null
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends openssh-server python3 sudo </dev/null
fi

# An image that has sshd has no host key, or every container would have the same.
if [ ! -s /etc/ssh/ssh_host_ed25519_key.pub ]; then
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key </dev/null
    systemctl reset-failed ssh.service
    systemctl restart ssh.service
    echo 'Made a host key.'
fi

if ! grep -qsxF "$1" /root/.ssh/authorized_keys; then
    install -d -m 700 /root/.ssh
    printf '%s\n' "$1" >>/root/.ssh/authorized_keys
    echo 'Authorised the key.'
fi
