# A small installation of Traefik, as the default ingress controller of a kind cluster. See docs/applications.md.
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Namespace
    metadata:
      name: traefik

  - apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: traefik
      namespace: traefik

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: traefik
    rules:
      - apiGroups: ["", discovery.k8s.io, networking.k8s.io]
        resources: [services, secrets, nodes, endpointslices, ingresses, ingressclasses]
        verbs: [get, list, watch]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: traefik
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: traefik
    subjects:
      - kind: ServiceAccount
        name: traefik
        namespace: traefik

  - apiVersion: networking.k8s.io/v1
    kind: IngressClass
    metadata:
      name: traefik
      annotations:
        ingressclass.kubernetes.io/is-default-class: "true"
    spec:
      controller: traefik.io/ingress-controller

  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: traefik
      namespace: traefik
    spec:
      selector:
        matchLabels:
          app: traefik
      template:
        metadata:
          labels:
            app: traefik
        spec:
          serviceAccountName: traefik
          containers:
            - name: traefik
              image: docker.io/library/traefik:v3.7.1
              args:
                - --providers.kubernetesingress
                - --entrypoints.web.address=:8000
                - --ping
                - --global.checknewversion=false
              readinessProbe:
                httpGet:
                  path: /ping
                  port: 8080
                periodSeconds: 1

  - apiVersion: v1
    kind: Service
    metadata:
      name: traefik
      namespace: traefik
    spec:
      type: LoadBalancer
      selector:
        app: traefik
      ports:
        - port: 80
          targetPort: 8000
