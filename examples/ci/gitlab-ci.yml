---
# Copy this job into your .gitlab-ci.yml. It needs a runner that allows privileged services. docs/ci.md explains it.
test-on-kubernetes:
  image: docker:28-cli
  services:
    - docker:28-dind
  timeout: 30 minutes
  variables:
    # Replace it with the URL from which you install the collection.
    COLLECTION: git+https://evenkeel.example/kube.git
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    ANSIBLE_LOCALHOST_WARNING: "false"
    ANSIBLE_INVENTORY_UNPARSED_WARNING: "false"
  # stack.yaml has what your tests need in the cluster, such as a database. A change of it makes a new archive.
  cache:
    key:
      files: [stack.yaml, .gitlab-ci.yml]
    paths: [saved/]
  before_script:
    - apk add --no-cache git kubectl py3-pip
    - pip install --break-system-packages ansible-core
    - ansible-galaxy collection install "$COLLECTION"
    - pip install --break-system-packages -r ~/.ansible/collections/ansible_collections/evenkeel/kube/requirements.txt
    # The service may still be making its certificates.
    - for _ in $(seq 60); do docker info >/dev/null 2>&1 && break; sleep 1; done
  script:
    - |
      if [ -f saved/ci.tar.gz ]; then
        ansible-playbook evenkeel.kube.restore -e evenkeel_cluster=ci -e evenkeel_snapshot=saved/
      else
        ansible-playbook evenkeel.kube.up -e evenkeel_cluster=ci -e kind_api_address=0.0.0.0 -e kind_manifests=stack.yaml
        ansible-playbook evenkeel.kube.backup -e evenkeel_cluster=ci -e evenkeel_snapshot=saved/
      fi
    # The archive has the cluster's keys, which must not get into an image.
    - printf '\nsaved\n' >>.dockerignore
    - export KUBECONFIG=~/.kube/evenkeel/ci.yaml
    - docker build --tag app:ci .
    - ansible-playbook evenkeel.kube.load -e evenkeel_cluster=ci -e evenkeel_images=app:ci
    # Replace these with your tests.
    - kubectl create deployment app --image app:ci
    - kubectl rollout status deployment app --timeout 120s
  after_script:
    - |
      if [ "$CI_JOB_STATUS" = failed ]; then
        ansible-playbook evenkeel.kube.diagnose -e evenkeel_cluster=ci -e evenkeel_dest=diagnostics -e kind_timeout=240
      fi
  artifacts:
    when: on_failure
    paths:
      - diagnostics/
    expire_in: 1 week
