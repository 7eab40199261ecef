"""The etcd_member module with runtime: host."""

from __future__ import annotations

from ..._core.errors import refusal
from ..._core.job import Job
from ..._kube.etcd.client import Etcd
from ..._kube.etcd.membership import change_member
from ..._locking.datastore_lease import lock_in_etcd
from ..._model.datastore import EXTERNAL, SQLITE
from ..._model.etcd_members import MemberSpec, MemberState, find_member
from .own_cluster import OwnCluster


def run(job: Job, own: OwnCluster, spec: MemberSpec) -> None:
    fleet, etcd = own.control_plane("change the datastore"), own.local.distribution.store()
    if fleet.store.type == SQLITE or not isinstance(etcd, Etcd):
        remedy = "Use node with runtime: host, or evenkeel.kube.remove_node. Both guard its quorum."
        if fleet.store.type == SQLITE:
            remedy = "Add a control plane with evenkeel.kube.site, which moves the data into etcd."
        elif fleet.store.type == EXTERNAL:
            remedy = "Give the module that etcd's endpoints, or use the datastore's own tools."
        raise refusal("no_etcd", f"The datastore of {fleet.name} is {fleet.store.type}, not etcd.", remedy)
    member = find_member(spec, fleet.store)
    if spec.state is MemberState.ABSENT and member and member == fleet.store.member_of(fleet.hosts[0].node):
        message = f"{member} is this host's own member, through which the removal would have to be confirmed."
        raise refusal("other_host", message, "Run the task on another control plane.", member.node)
    change_member(job, etcd, spec, lock_in_etcd(etcd, job.deadline, job.report_progress))
    own.describe(own.observe())
