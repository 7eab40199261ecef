---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "@NAME@"
  namespace: "@NAMESPACE@"
  annotations: {lab/arguments: "@ARGUMENTS@"}
spec:
  selector:
    matchLabels: {k8s-app: "@NAME@"}
  template:
    metadata:
      labels: {k8s-app: "@NAME@"}
    spec:
      containers:
        - {name: idle, image: "lab/pause:3.6"}
