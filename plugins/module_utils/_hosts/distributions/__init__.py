"""The distributions that run on inventory hosts.

Each has a folder controller/, whose provider tells the planner what a host should have, and a folder host/, whose
HostDistribution carries out the steps. The files directly in this folder run on hosts.
"""
