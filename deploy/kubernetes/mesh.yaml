# Every pair of 8 nodes, over InfiniBand or RoCE. For another number, change completions, parallelism and --nodes
# together. For EFA, take the image, the variables and the resources from pair-efa.yaml.
apiVersion: v1
kind: Service
metadata: {name: mesh, namespace: railyard}
spec:
  clusterIP: None # peers must see each other's own addresses
  publishNotReadyAddresses: true
  selector: {app: mesh}
  ports:
    - {name: railyard, port: 7472}
---
apiVersion: batch/v1
kind: Job
metadata: {name: mesh, namespace: railyard}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 0 # one node's failure must not end the others
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels: {app: mesh}
    spec:
      subdomain: mesh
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
              labelSelector: {matchLabels: {app: mesh}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: mesh
          image: railyard
          command: [sh, -c]
          args:
            - |
              railyard mesh --nodes 8 --leader mesh-0.mesh --wait 300 --name "$NODE_NAME" --out /tmp/results 2>&1
              status=$?
              cat /tmp/results/*.json 2>/dev/null
              exit $status
          env:
            - name: NODE_NAME # so that the bad hosts are ones that kubectl knows
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: RAILYARD_KEY
              valueFrom: {secretKeyRef: {name: railyard, key: key}}
            # With this, the job fails if RDMA cannot be used. Without it, it would measure TCP.
            - {name: RAILYARD_TRANSPORT, value: verbs}
          resources:
            limits:
              cpu: 32
              memory: 32Gi
              nvidia.com/gpu: 8
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]} # RDMA locks more memory than a pod may by default
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
