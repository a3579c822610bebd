{{- $hasStandby := gt (int .Values.replicas) 1 -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  {{- if $hasStandby }}
  # A rolling update would wait for ever for a standby to be ready.
  updateStrategy: {type: OnDelete}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: agentlab, app.kubernetes.io/instance: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agentlab, app.kubernetes.io/instance: {{ .Release.Name }}}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets:
        {{- range .Values.image.pullSecrets }}
        - name: {{ . | quote }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each start would open the private files on the volume to the group.
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: {{ toJson .Values.supplementalGroups }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: daemon
          image: {{ required "set image.repository to the daemon's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - --json
            {{- if $hasStandby }}
            - --standby
            {{- else if .Values.takeOver }}
            - --take-over
            {{- end }}
          env:
            - {name: CONTROL_REPO_URL, value: {{ required "set repo.url to the control repo" .Values.repo.url | quote }}}
            - {name: CONTROL_REPO_ROOT, value: {{ required "set repo.root to the root that `agentlab verify` shows" .Values.repo.root | quote }}}
            - {name: DOCKER_HOST, value: {{ required "set builder.host to a Docker engine" .Values.builder.host | quote }}}
            {{- if .Values.builder.certsSecret }}
            - {name: DOCKER_TLS_VERIFY, value: "1"}
            - {name: DOCKER_CERT_PATH, value: /etc/agentlab/builder}
            {{- end }}
          {{- with .Values.envSecret }}
          envFrom:
            - secretRef: {name: {{ . | quote }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 7411}
          # The first start clones the repo.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.repo.credentialsSecret }}
            - {name: git, mountPath: /etc/agentlab/git, readOnly: true}
            {{- end }}
            {{- if .Values.builder.certsSecret }}
            - {name: builder, mountPath: /etc/agentlab/builder, readOnly: true}
            {{- end }}
            {{- if .Values.builder.registrySecret }}
            - {name: registry, mountPath: /etc/agentlab/registry, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.repo.credentialsSecret }}
        - {name: git, secret: {secretName: {{ . | quote }}}}
        {{- end }}
        {{- with .Values.builder.certsSecret }}
        - {name: builder, secret: {secretName: {{ . | quote }}}}
        {{- end }}
        {{- with .Values.builder.registrySecret }}
        - {name: registry, secret: {secretName: {{ . | quote }}, items: [{key: .dockerconfigjson, path: config.json}]}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.persistence.size }}}}
