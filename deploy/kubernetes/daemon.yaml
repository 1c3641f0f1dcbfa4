apiVersion: apps/v1
kind: StatefulSet
metadata: {name: stream-cssl}
spec:
  serviceName: stream-cssl
  replicas: 1  # a second would learn apart, in a space of its own
  podManagementPolicy: Parallel  # so that a wrong config can be replaced before the pod was ever ready
  selector:
    matchLabels: {app: stream-cssl}
  template:
    metadata:
      labels: {app: stream-cssl}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true  # the pause container then reaps what a killed role leaves
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: stream-cssl
          image: stream-cssl
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:  # longer than the supervisor's own pause before a restart
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/stream-cssl, readOnly: true}
            - {name: token, mountPath: /run/secrets/stream-cssl, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: stream-cssl}}
        - {name: token, secret: {secretName: stream-cssl}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:  # SQLite needs a block device or a local disk, not NFS
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: v1
kind: Service
metadata: {name: stream-cssl}
spec:
  selector: {app: stream-cssl}
  ports:
    - {name: http, port: 8000, targetPort: http}
