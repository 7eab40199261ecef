name: microk8s
version: v1.31.4
summary: A stand-in for MicroK8s
base: core20
confinement: classic
grade: stable
