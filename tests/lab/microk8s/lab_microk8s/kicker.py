"""The daemon apiserver-kicker: reissues a standalone node's certificate when its names change."""

from __future__ import annotations

import time

from stand_in.runtime import info

from . import api, certs, host
from .layout import flag, lock, locked


def may_reissue():
    pinned = any(flag("kube-apiserver", key) for key in ("--advertise-address", "--bind-address"))
    return not (locked("no-cert-reissue") or locked("join-in-progress") or pinned) and host.default_address()


def main():
    while True:
        time.sleep(5)
        if may_reissue() and certs.is_outdated() and host.is_active("kubelite"):
            info("cert change detected. Restarting the services and every container")
            certs.issue_server()
            certs.issue_front_proxy()
            host.service("stop", "kubelite")
            host.kill_containers()
            host.service("restart", "cluster-agent", "containerd", "kubelite")
        if not locked("cni-loaded") and api.answers():
            lock("cni-loaded")
