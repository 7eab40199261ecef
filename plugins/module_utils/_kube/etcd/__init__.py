"""A client for etcd, which works through its JSON gateway."""
