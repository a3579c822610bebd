# A standby is not ready, so this leads to the daemon that owns the ledger.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app.kubernetes.io/name: agentlab, app.kubernetes.io/instance: {{ .Release.Name }}}
  ports:
    - {name: http, port: 7411, targetPort: http}
