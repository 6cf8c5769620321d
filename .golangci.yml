version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    errorlint:
      comparison: false # a Reader returns io.EOF itself
    exhaustive:
      default-signifies-exhaustive: true
    testifylint:
      disable:
        - compares # assert.Equal would print megabytes of a body
        - require-error # require must not run off the test's goroutine
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [staticcheck] # such a name is deprecated only for other modules
        text: "SA1019: .* for this module's own"
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/caddy-retry/caddy-retry]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
