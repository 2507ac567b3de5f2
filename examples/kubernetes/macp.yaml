# Two nodes on one PostgreSQL database. docs/kubernetes.md makes the four Secrets that they need.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: macp
spec:
  replicas: 2
  # Nodes of two releases must not share a database, so the old ones stop before the new ones start.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: macp }
  template:
    metadata:
      labels: { app: macp }
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set MACP_PORT and others, which look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: macp }
      containers:
        - name: macp
          image: registry.example.com/macp:0.1.0 # Yours, built from the Containerfile.
          args: [serve, --log-format=json]
          env:
            - { name: MACP_HTTP_PUBLIC_URL, value: "https://macp.example.com" } # Yours.
            - { name: MACP_METRICS_ADDR, value: "0.0.0.0:9464" }
            - { name: MACP_KEYS_DIR, value: /etc/macp/keys }
            - { name: MACP_AUTH_TOKENS_FILE, value: /etc/macp/tokens/tokens.json }
            - { name: MACP_TLS_CERT_PATH, value: /etc/macp/tls/tls.crt }
            - { name: MACP_TLS_KEY_PATH, value: /etc/macp/tls/tls.key }
            - name: MACP_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: macp-database, key: url }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: https, containerPort: 8080 }
            - { name: metrics, containerPort: 9464 }
          # The first start after an upgrade may read the whole store before it answers.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 900
          # It does not ask the database, since a restart would not bring that back.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Traffic still arrives for a moment after a pod is told to stop.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /etc/macp/keys, readOnly: true }
            - { name: tokens, mountPath: /etc/macp/tokens, readOnly: true }
            - { name: tls, mountPath: /etc/macp/tls, readOnly: true }
      volumes:
        # 288 is mode 0440.
        - { name: keys, secret: { secretName: macp-keys, defaultMode: 288 } }
        - { name: tokens, secret: { secretName: macp-tokens, defaultMode: 288 } }
        - { name: tls, secret: { secretName: macp-tls, defaultMode: 288 } }
---
apiVersion: v1
kind: Service
metadata:
  name: macp
spec:
  selector: { app: macp }
  ports:
    - { name: https, port: 443, targetPort: https }
    - { name: grpc, port: 50051, targetPort: grpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: macp
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: macp }
