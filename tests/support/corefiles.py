"""Corefiles as the distributions write them, and as people save them."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError

KUBEADM = """\
.:53 {
    errors
    health {
       lameduck 5s
    }
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    reload
}
"""
OLD_K3S = """\
.:53 {
    kubernetes cluster.local in-addr.arpa ip6.arpa {
      pods insecure
    }
    hosts /etc/coredns/NodeHosts {
      ttl 60
      reload 15s
      fallthrough
    }
    forward . /etc/resolv.conf
}
import /etc/coredns/custom/*.server
"""
K3S = OLD_K3S.replace("    forward", "    import /etc/coredns/custom/*.override\n    forward")
SAVED = {
    "plain": KUBEADM,
    "crlf": KUBEADM.replace("\n", "\r\n"),
    "bom": "\ufeff" + KUBEADM,
    "quoted zone": KUBEADM.replace(".:53", '"."'),
    "snippet": "(cluster) {\n  kubernetes cluster.local\n  reload\n}\n.:53 {\n  import cluster\n}\n",
    "bom and comment": "\ufeff# ours {\n" + KUBEADM,
    "comments": '# old.test {\n# say "hi\n' + KUBEADM.replace(".:53 {", ".:53 { # all }"),
    "tabs, no last newline": KUBEADM.replace("    ", "\t").rstrip(),
    "quoted domain": KUBEADM.replace("cluster.local", '"cluster.local"'),
    "no port": KUBEADM.replace(".:53", "."),
    "scheme, two keys": KUBEADM.replace(".:53", "other.test, dns://.:53"),
    "another port first": ".:5353 {\n  whoami\n}\ntls://.:853 {\n  whoami\n}\n" + KUBEADM,
    "hosts block": KUBEADM.replace("    errors", "    hosts {\n      192.0.2.9 theirs.test\n      fallthrough\n    }"),
    "braces in text": KUBEADM.replace("errors", 'log . "{remote} } {name}"\n    cache {$TTL}'),
}
DB = {"db.corp.test": ("192.0.2.1",)}
RULES = """\
# BEGIN evenkeel.kube hosts
template IN A db.corp.test {
  match ^db[.]corp[.]test[.]$
  answer "db.corp.test. 30 IN A 192.0.2.1"
  fallthrough
}
template IN AAAA db.corp.test {
  match ^db[.]corp[.]test[.]$
  fallthrough
}
# END evenkeel.kube hosts
"""


def refusal_code(call, *arguments):
    with pytest.raises(RefusalError) as caught:
        call(*arguments)
    return caught.value.problems[0].code
