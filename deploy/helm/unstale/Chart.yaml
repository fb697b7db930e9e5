apiVersion: v2
name: unstale
description: Keeps a Redis cache from going stale by tailing MySQL's binlog
type: application
version: 0.1.0
appVersion: 0.1.0
