# The namespace of the other manifests. Its pods accept connections only from each other.
apiVersion: v1
kind: Namespace
metadata:
  name: railyard
  # The pods add IPC_LOCK, which both "restricted" and "baseline" refuse. They use no other privilege.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-each-other, namespace: railyard}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}] # on any port: mesh and ucx_perftest take free ones
