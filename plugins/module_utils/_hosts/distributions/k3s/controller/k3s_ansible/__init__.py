"""The variables of an inventory that was written for k3s-ansible."""
