# A web server that answers at http://hello.localhost through an Ingress.
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: hello
    spec:
      selector:
        matchLabels:
          app: hello
      template:
        metadata:
          labels:
            app: hello
        spec:
          terminationGracePeriodSeconds: 1
          containers:
            - name: hello
              image: docker.io/library/busybox:1.37
              command: [busybox, sh, -c, echo hello > /tmp/index.html && busybox httpd -f -p 8000 -h /tmp]
              readinessProbe:
                tcpSocket:
                  port: 8000
                periodSeconds: 1

  - apiVersion: v1
    kind: Service
    metadata:
      name: hello
    spec:
      selector:
        app: hello
      ports:
        - port: 8000

  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata:
      name: hello
    spec:
      rules:
        - host: hello.localhost
          http:
            paths:
              - path: /
                pathType: Prefix
                backend:
                  service:
                    name: hello
                    port:
                      number: 8000
