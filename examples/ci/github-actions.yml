---
# Copy this file to .github/workflows/ in your repository. docs/ci.md explains it.
name: Test on Kubernetes

"on": [push, pull_request]

permissions:
  contents: read

env:
  # Replace it with the URL from which you install the collection.
  COLLECTION: git+https://evenkeel.example/kube.git
  ANSIBLE_LOCALHOST_WARNING: "false"
  ANSIBLE_INVENTORY_UNPARSED_WARNING: "false"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"

      - name: Install the collection
        run: |
          pip install ansible-core
          ansible-galaxy collection install "$COLLECTION"
          pip install -r ~/.ansible/collections/ansible_collections/evenkeel/kube/requirements.txt

      # stack.yaml has what your tests need in the cluster, such as a database. A change of it makes a new archive.
      - name: Cache the saved cluster
        uses: actions/cache@v4
        with:
          path: ~/saved/ci.tar.gz
          key: cluster-${{ runner.arch }}-${{ hashFiles('stack.yaml', '.github/workflows/*') }}

      - name: Boot the saved cluster, or create and save it
        run: |
          if [ -f ~/saved/ci.tar.gz ]; then
            ansible-playbook evenkeel.kube.restore -e evenkeel_cluster=ci -e evenkeel_snapshot="$HOME/saved/"
          else
            ansible-playbook evenkeel.kube.up -e evenkeel_cluster=ci -e kind_manifests=stack.yaml
            ansible-playbook evenkeel.kube.backup -e evenkeel_cluster=ci -e evenkeel_snapshot="$HOME/saved/"
          fi
          echo "KUBECONFIG=$HOME/.kube/evenkeel/ci.yaml" >>"$GITHUB_ENV"

      - name: Build and load the image
        run: |
          docker build --tag app:ci .
          ansible-playbook evenkeel.kube.load -e evenkeel_cluster=ci -e evenkeel_images=app:ci

      # Replace it with your tests.
      - name: Test
        timeout-minutes: 15
        run: |
          kubectl create deployment app --image app:ci
          kubectl rollout status deployment app --timeout 120s

      - name: Collect diagnostics
        if: failure()
        run: ansible-playbook evenkeel.kube.diagnose -e evenkeel_cluster=ci -e evenkeel_dest=diagnostics

      - name: Keep the diagnostics
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: diagnostics
          path: diagnostics/
          retention-days: 7

      - name: Remove the cluster
        if: always()
        run: ansible-playbook evenkeel.kube.destroy -e evenkeel_cluster=ci
