apiVersion: v1
kind: Config
clusters:
- cluster:
    insecure-skip-tls-verify: true
    server: https://work.example:6443
  name: work
contexts:
- context:
    cluster: work
    namespace: team
    user: zoë
  name: work
current-context: work
preferences: {}
users:
- name: zoë
  user:
    token: not-a-real-token
