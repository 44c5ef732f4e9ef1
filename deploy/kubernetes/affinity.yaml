# An init container writes NCCL's settings for the node that the pod landed on, and the workload reads them.
apiVersion: v1
kind: Pod
metadata: {name: affinity, namespace: railyard}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false # a Service called railyard-x would set RAILYARD_X_* variables
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  initContainers:
    - name: affinity
      image: railyard
      args: [affinity, --out, /etc/railyard]
      # It sees only the devices that it asks for, so it asks for the workload's.
      resources:
        limits:
          cpu: 8
          memory: 32Gi
          nvidia.com/gpu: 8
          rdma/rdma_shared_device_a: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: affinity, mountPath: /etc/railyard}
  containers:
    - name: workload
      image: railyard # put your own image and command here
      command: [sh, -c]
      args:
        - |
          . /etc/railyard/nccl-env.sh
          cat /etc/railyard/gpu-nic-affinity.txt
          env | grep ^NCCL_ || true
      resources:
        limits:
          cpu: 8
          memory: 32Gi
          nvidia.com/gpu: 8
          rdma/rdma_shared_device_a: 1
      securityContext:
        runAsUser: 0 # a capability that is added to a container takes effect only for root
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [IPC_LOCK]} # RDMA locks more memory than a pod may by default
      volumeMounts:
        # At the same path, since the settings may name the topology file.
        - {name: affinity, mountPath: /etc/railyard, readOnly: true}
  volumes:
    - {name: affinity, emptyDir: {sizeLimit: 16Mi}}
