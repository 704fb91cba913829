version: "2"

run:
  tests: true
  build-tags: [helm, endurance]
  timeout: 10m

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - gosec
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    misspell:
      ignore-rules: [mosquitto] # The broker's name.
    gosec:
      excludes:
        - G103 # unsafe.String spares copies on a message's path.
        - G104 # errcheck does this.
        - G115 # Binary formats convert between integer types on nearly every line.
        - G304 # Operators name the files that Sluice reads.
        - G404 # Secrets use crypto/rand; math/rand serves tests, jitter and names.
        - G703 # Operators name the folders that it writes, too.
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,testing.TB"}]
        - name: dot-imports
        - name: error-naming
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unused-parameter
          arguments: [{allow-regex: "^(_|t)$"}] # A test's callback gets t whether it needs it or not.
        - name: var-naming
    # Each layer lists the packages of this module that it may import. Tests may import any.
    depguard:
      rules:
        leaves:
          files: ["${base-path}/observability/**", "${base-path}/topics/**", "${base-path}/partitions/**", "!$test"]
          deny: &upwards
            - {pkg: github.com/sluice/sluice/, desc: imports point down the layout table in docs/architecture.md}
        spool:
          files: ["${base-path}/spool/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/spool
            - github.com/sluice/sluice/observability
        values:
          files: ["${base-path}/gateway/access/**", "${base-path}/gateway/hook/**", "${base-path}/gateway/endpoint/**", "${base-path}/gateway/remote/**", "${base-path}/gateway/pemfile/**", "${base-path}/gateway/message/**", "${base-path}/gateway/selector/**", "${base-path}/gateway/units/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/gateway/message
            - github.com/sluice/sluice/gateway/pemfile
            - github.com/sluice/sluice/gateway/units
            - github.com/sluice/sluice/topics
        queue:
          files: ["${base-path}/gateway/queue/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/gateway/queue
            - github.com/sluice/sluice/gateway/access
            - github.com/sluice/sluice/gateway/endpoint
            - github.com/sluice/sluice/gateway/message
            - github.com/sluice/sluice/gateway/selector
            - github.com/sluice/sluice/gateway/units
            - github.com/sluice/sluice/topics
            - github.com/sluice/sluice/partitions
            - github.com/sluice/sluice/spool$
        shard:
          files: ["${base-path}/gateway/shard/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/gateway/queue
            - github.com/sluice/sluice/gateway/access
            - github.com/sluice/sluice/gateway/endpoint
            - github.com/sluice/sluice/gateway/message
            - github.com/sluice/sluice/gateway/selector
            - github.com/sluice/sluice/gateway/units
            - github.com/sluice/sluice/topics
            - github.com/sluice/sluice/partitions
            - github.com/sluice/sluice/spool$
            - github.com/sluice/sluice/observability
        cluster:
          files: ["${base-path}/gateway/cluster/**", "${base-path}/gateway/outbox/**", "${base-path}/gateway/retained/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/gateway/shard
            - github.com/sluice/sluice/gateway/queue
            - github.com/sluice/sluice/gateway/message
            - github.com/sluice/sluice/topics
            - github.com/sluice/sluice/spool$
        protocols:
          files: ["${base-path}/gateway/mqtt/**", "${base-path}/gateway/bridge/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/gateway/cluster, desc: "a protocol calls gateway, where rights are checked"}
            - {pkg: github.com/sluice/sluice/gateway/shard, desc: "a protocol calls gateway, where rights are checked"}
            - {pkg: github.com/sluice/sluice/spool, desc: "a protocol calls gateway, where rights are checked"}
        # The compiler keeps gateway from importing the protocols, since they import it.
        gateway:
          files: ["${base-path}/gateway/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/gateway
            - github.com/sluice/sluice/topics
            - github.com/sluice/sluice/partitions
            - github.com/sluice/sluice/spool$
            - github.com/sluice/sluice/observability
        httpapi:
          files: ["${base-path}/httpapi/**", "!$test"]
          list-mode: lax
          deny: *upwards
          allow:
            - github.com/sluice/sluice/httpapi
            - github.com/sluice/sluice/gateway
            - github.com/sluice/sluice/topics
            - github.com/sluice/sluice/observability
        pure:
          files: ["${base-path}/gateway/queue/**", "${base-path}/partitions/**", "!$test"]
          deny:
            - {pkg: "net", desc: the state machines do no I/O}
            - {pkg: "os", desc: the state machines do no I/O}
            - {pkg: "log", desc: the state machines do no I/O}

  exclusions:
    presets:
      - std-error-handling # Nothing can be done when closing a reader or printing fails.
    rules:
      # Tests and the benchmark start programs and hold made-up passwords.
      - path: (_test\.go$|^e2e/|test/)
        linters: [gosec]
