"""The steps that a control plane takes in the API and datastore. Each checks again what its plan relied on."""

from __future__ import annotations

from ..._core.deadline import NotYetError
from ..._core.errors import DeadlineError, RefusalError, refusal
from ..._k3s.finalizers import release_node
from ..._k3s.node_addresses import readdress_node
from ..._kube import addon_repair, local_data, node_operations, nodes
from ..._model.local_data import check_removable, lost, may_be_on
from ..plan import steps
from ..system import keepalived
from . import saved_labels, waits
from .context import Context
from .messages import Learned

# Kubernetes gives an unreachable node 50 seconds, from when its controller has a leader.
_NODE_GRACE_SECONDS = 90


def create_join_token(context: Context, args: steps.CreateJoinToken) -> None:
    distribution = context.distribution
    # A control plane that comes back after a restore may already be half-way in.
    if args.control_plane and not args.after_restore:
        node_operations.check_may_join(distribution.store(), args.names[0], context.deadline)
    for name in args.names:
        distribution.forget_node(context.local.admin, name)
    create = distribution.create_rejoin_token if args.after_restore else distribution.create_join_token
    context.reply.learned = Learned(join_token=create(args.through, control_plane=args.control_plane))
    context.reply.changed = False


def issue_certificates(context: Context, args: steps.IssueCertificates) -> None:
    issue = context.distribution.issue_certificates
    context.reply.learned = Learned(certificates={name: issue(name, own) for name, own in args.addresses.items()})


def set_addon(context: Context, args: steps.SetAddon) -> None:
    context.reply.changed = context.distribution.set_addon(context.local.admin, args.addon, args.arguments)


def restore_addon(context: Context, args: steps.RestoreAddon) -> None:
    distribution = context.distribution
    for addon in (addon for addon in distribution.system_addons() if addon.name == args.addon):
        manifest = distribution.prepare_addon(addon, args.dns_arguments)
        addon_repair.restore(context.local.admin, addon, manifest, context.deadline)


def label(context: Context, args: steps.Label) -> None:
    kube, name, deadline = context.local.admin, context.node.name, context.deadline
    # A plan made while the API was down could not compare them.
    context.reply.changed = node_operations.set_labels_and_taints(kube, name, args.labels, args.taints, deadline)
    saved_labels.keep_ours(kube, name, deadline)


def label_after_join(context: Context, args: steps.LabelAfterJoin) -> None:
    kube, name, deadline = context.local.admin, context.node.name, context.deadline
    # A plan made while the API was down does not know what the old Node had.
    saved = deadline.poll(lambda: saved_labels.read_one(kube, name, deadline), "the API")
    given = saved.overridden(args.labels, args.taints) if saved else args.labels_and_taints
    node_operations.label_after_join(kube, name, given, deadline)
    saved_labels.keep_ours(kube, name, deadline, rejoined=True)


def drain(context: Context, args: steps.Drain) -> None:
    kube, name, deadline = context.local.admin, context.node.name, context.deadline
    if not args.staying:
        check_removable(name, local_data.in_cluster(kube, deadline), args.paths_with_files, args.removal)
    if not args.removal.drain:
        context.reply.changed = False
        return
    ignore = args.removal.ignore_disruption_budgets
    running = nodes.kubelet_answers(kube, name, deadline) if args.running is None else args.running
    node_operations.drain(
        kube, name, deadline, ignore_budgets=ignore, staying=args.staying, running=running, tell=context.report_wait
    )


def readdress(context: Context) -> None:
    readdress_node(context.local.admin, context.node.name, context.node.address, context.deadline)


def uncordon(context: Context) -> None:
    node_operations.uncordon(context.local.admin, context.node.name, context.deadline)


def transfer_leadership(context: Context) -> None:
    node_operations.prepare_to_stop(context.distribution.store(), context.node, context.deadline)
    if context.request.step.on == context.request.step.host:
        keepalived.pass_on(context.host, context.deadline)


def prepare_removal(context: Context) -> None:
    """Gets this control plane ready to lose its member, which another one then removes."""
    datastore = context.distribution.store()
    store = datastore.observe(context.deadline)
    # A host that is stopped or cut off sees no quorum. The one that removes its member checks in any case.
    if store.quorum:
        node_operations.check_may_leave(store, context.node)
        node_operations.move_leadership(datastore, store, context.node, context.deadline)
    keepalived.remove(context.host, context.deadline)
    context.distribution.prepare_removal()


def remove_member(context: Context, args: steps.RemoveMember) -> None:
    datastore, node = context.distribution.store(), context.node
    member = datastore.observe_when_stable(context.deadline).member_of(node)
    if member and member.healthy and args.replacing and node.address not in member.hosts:
        raise _name_clash(node.name, member.hosts[0])
    node_operations.remove_member(datastore, node, context.deadline)


def remove_node(context: Context, args: steps.RemoveNode) -> None:
    if args.terminating:
        saved_labels.save(context.local.admin, context.node.name, context.deadline)
        release_node(context.local.admin, context.node.name, context.deadline)
        return
    if args.replacing:
        _await_namesake_gone(context)
    if context.node.is_control_plane:
        # While it ran, it may have added itself again.
        remove_member(context, steps.RemoveMember(args.replacing))
    kube, name, deadline = context.local.admin, context.node.name, context.deadline
    (saved_labels.save if args.rejoining else saved_labels.drop)(kube, name, deadline)
    if args.wiped:
        held = may_be_on(name, local_data.in_cluster(kube, deadline))
        context.reply.warnings += lost(name, "has lost its installation", held)
    node_operations.delete_node(kube, name, deadline, rejoining=args.rejoining)
    context.distribution.forget_node(kube, name)


def restart_pods(context: Context, args: steps.RestartPods) -> None:
    node_operations.restart_pods(context.local.admin, args.pods, context.deadline)


def await_ready(context: Context, args: steps.AwaitReady) -> None:
    context.reply.learned = Learned(dns=waits.await_ready(context.local, args))


def _ready_address(context: Context) -> str | None:
    """Returns the Node's address if the API shows it as Ready, and None otherwise."""
    node = context.local.admin.get(f"{nodes.NODES}/{context.node.name}", context.deadline)
    if node is None or not nodes.is_ready(node):
        return None
    return next(
        (entry["address"] for entry in node["status"].get("addresses", ()) if entry["type"] == "InternalIP"), ""
    )


def _await_namesake_gone(context: Context) -> None:
    """Refuses if a Node of this name stays Ready at another address. One that has just died is Ready for a while."""
    node, address = context.node, _ready_address(context)

    def gone() -> None:
        if _ready_address(context) not in (None, node.address):
            raise NotYetError("it is Ready")

    if address not in (None, node.address):
        try:
            context.deadline.within(_NODE_GRACE_SECONDS).poll(gone, node.name, 2)
        except DeadlineError as error:
            raise _name_clash(node.name, str(address)) from error


def _name_clash(name: str, address: str) -> RefusalError:
    remedy = "Rename the host. If that node has only just died, run again in a minute."
    return refusal("name_clash", f"A working node at {address} is also named {name}.", remedy)
