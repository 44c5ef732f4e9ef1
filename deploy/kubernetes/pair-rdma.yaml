# A server and a client on two nodes, each with a GPU and InfiniBand or RoCE.
# Give the RDMA resource the name that your device plugin uses. RoCE also needs your secondary networks' annotation.
apiVersion: v1
kind: Service
metadata: {name: pair-rdma, namespace: railyard}
spec:
  clusterIP: None # peers must see each other's own addresses
  selector: {app: pair-rdma, role: server}
  ports:
    - {name: railyard, port: 7471}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: pair-rdma-server, namespace: railyard}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: pair-rdma, role: server}}
  template:
    metadata:
      labels: {app: pair-rdma, role: server}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service called railyard-x would set RAILYARD_X_* variables
      securityContext:
        runAsUser: 0 # a capability that is added to a container takes effect only for root
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity: # on one node, the bytes would not cross a NIC
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: pair-rdma}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: railyard
          args: [bench, --serve]
          env:
            - name: RAILYARD_KEY
              valueFrom: {secretKeyRef: {name: railyard, key: key}}
            # With this, the job fails if RDMA cannot be used. Without it, it would measure TCP.
            - {name: RAILYARD_TRANSPORT, value: verbs}
          startupProbe: {tcpSocket: {port: 7471}, periodSeconds: 2, failureThreshold: 30}
          resources:
            limits:
              cpu: 12
              memory: 32Gi
              nvidia.com/gpu: 1
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]} # RDMA locks more memory than a pod may by default
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pair-rdma-client, namespace: railyard}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels: {app: pair-rdma, role: client}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service called railyard-x would set RAILYARD_X_* variables
      securityContext:
        runAsUser: 0 # a capability that is added to a container takes effect only for root
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity: # on one node, the bytes would not cross a NIC
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: pair-rdma}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: client
          image: railyard
          command: [sh, -c]
          args:
            - |
              until getent hosts pair-rdma >/dev/null; do sleep 2; done
              railyard suite hardware --host pair-rdma --out /tmp/results 2>&1
              status=$?
              cat /tmp/results/*.json 2>/dev/null
              exit $status
          env:
            - name: RAILYARD_KEY
              valueFrom: {secretKeyRef: {name: railyard, key: key}}
            # With this, the job fails if RDMA cannot be used. Without it, it would measure TCP.
            - {name: RAILYARD_TRANSPORT, value: verbs}
          resources:
            limits:
              cpu: 12
              memory: 32Gi
              nvidia.com/gpu: 1
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]} # RDMA locks more memory than a pod may by default
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
