---
# check_status is a file, or a substring of what kubectl lists. A workload is a Deployment that does nothing.
dns: {description: CoreDNS, version: 1.8.4, check_status: pod/coredns}
ha-cluster: {description: dqlite as the datastore, version: 0.1.0, check_status: /var/snap/microk8s/current/var/lock/ha-cluster}
helm: {description: Helm, version: 3.9.1, check_status: /snap/microk8s/current/bin/helm}
helm3: {description: Helm 3, version: 3.9.1, check_status: /snap/microk8s/current/bin/helm}
host-access:
  description: An address of the host for pods
  version: 0.1.0
  check_status: /var/snap/microk8s/current/var/lock/host-access-enabled
hostpath-storage:
  description: A storage class on a folder of the host
  version: 1.5.0
  check_status: deployment.apps/hostpath-provisioner
  workload: kube-system/hostpath-provisioner
metallb: {description: Load balancer, version: 0.13.3, check_status: pod/speaker, workload: metallb-system/speaker}
metrics-server:
  description: Resource metrics
  version: 0.6.3
  check_status: pod/metrics-server
  workload: kube-system/metrics-server
rbac: {description: Role-based access control, version: "", check_status: clusterrole.rbac.authorization.k8s.io/cluster-admin}
