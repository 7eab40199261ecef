"""The option `manifests`: reading objects, comparing them with the live ones, applying and awaiting them."""
