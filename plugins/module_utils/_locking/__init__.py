"""Locks that keep two tasks from changing one thing at the same time. This table lists all that the collection has.

A file lock ends with its process, but only one machine sees it. A lease is seen from everywhere, but outlives a killed
task by 20 seconds. A cluster has one of each.

What is locked    | Lock and its code                 | What a user would meet without it
------------------|-----------------------------------|---------------------------------------------------------------
A cluster in      | Lease in the engine's volumes,    | Two users or CI jobs of one engine build or remove the same
containers        | _containers/engine/lease.py       | nodes at once.
                  | File lock, _containers/job.py     | A wait of 20 seconds after each Ctrl-C, and no lock at all
                  |                                   | while the engine's disk is full.
A fleet           | Lease on each host,               | Runs of two controllers each take a host down, or undo each
                  | _hosts/system/lease.py            | other's settings.
                  | File lock on the controller,      | The same for two runs of one user, which share the hosts'
                  | _fleet/controller_lock.py         | leases so that a run need not wait for a killed one.
A host's backup,  | File lock on the host,            | A step goes on after its run is killed, and the next run
restore, upgrade  | _hosts/agent/local_node.py        | moves or replaces the files that it is working on.
The datastore's   | Lease in etcd or, for dqlite, in  | The modules node and etcd_member, which do not lock a fleet,
members           | the API, datastore_lease.py       | stop two of three members at once, and quorum is lost.
A kubeconfig      | File lock on its folder,          | Of two clusters that are merged into it at once, one is
                  | _kube/kubeconfig/file.py          | missing.
A backup archive  | File lock on the partial file,    | Two backups to one path write a damaged archive.
                  | _archives/archive_path.py         |

Inside a kind node, flock also keeps a kubeadm or an unpacking that a killed task left running apart from the next one.
"""
