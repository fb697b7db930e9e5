image:
  # Build the Dockerfile, and push the image to your own registry.
  repository: unstale
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One leads, and the others stand by.
replicas: 2

# The text of config.toml. It is stored in a ConfigMap, so keep passwords out of it.
config: |
  [mysql]
  url = "mysql://unstale@mysql.example:3306"
  # password_file = "mysql-password"

  [redis]
  url = "redis://redis.example:6379"
  # password_file = "redis-password"

  [[rule]]
  table = "shop.products"
  keys = ["product:{id}"]

# Each key of the next four becomes a file beside config.toml, so no two may have the same name.
# More files for the chart's ConfigMap, each as a name and its text.
files: {}
# Files for a Secret that the chart makes, each as a name and its text.
secretFiles: {}
# The names of Secrets that you manage.
existingSecrets: []
# The names of ConfigMaps that you manage, such as a team's rules.
existingConfigMaps: []

# The container's env and envFrom, as for UNSTALE_KAFKA__SASL__PASSWORD. A change of a value needs a restart.
env: []
envFrom: []

# Whether the probes and Prometheus reach the pods over IPv6.
ipv6: false

# These two need the Prometheus Operator. Give them the labels by which your Prometheus selects.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
# The alerts cover every release that one Prometheus scrapes, so turn them on for only one of those.
alerts:
  enabled: false
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile:
    type: RuntimeDefault

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# If empty, the pods prefer different nodes.
affinity: {}
